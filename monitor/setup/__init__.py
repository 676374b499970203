"""Getting started: `init` guesses a configuration from the data, and `check` holds one against the data."""
