"""PyTorch's operations and storages, as the parts that work on them need to know them."""
