"""Deciding alerts. Nothing here reads a clock or opens a connection."""
