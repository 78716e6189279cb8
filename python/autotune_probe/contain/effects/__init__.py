"""Keeps a trial from uploading, sending messages, submitting jobs or powering off."""
