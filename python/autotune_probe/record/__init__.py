"""Follows what a script does with its model, and what that costs."""
