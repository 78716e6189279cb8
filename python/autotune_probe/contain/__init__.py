"""Keeps what a script does to files and to the outside within its trial."""
