"""Finding the rows that are new, and the buckets that they touch."""
