"""Tables in our own DuckDB: files, lakes, and copies of the tables of another engine."""
