"""Lets large weights on the host go without values, so that they take no RAM and no time."""
