"""Reaching a database read-only, and all that differs between databases."""
