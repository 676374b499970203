"""Keeping the store equal to the source."""
