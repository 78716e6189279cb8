"""Follows a script to its end, and skips the steps that hold nothing new."""
