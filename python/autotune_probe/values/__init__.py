"""Makes PyTorch behave on the phantom GPU as it would on a card."""
