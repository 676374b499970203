"""Errors, times, buckets, SQL and drivers: what every other package builds on."""
