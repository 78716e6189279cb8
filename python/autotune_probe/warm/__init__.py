"""A script's side of warm trials: a nursery's recipe, and the stub that asks it for a fork."""
