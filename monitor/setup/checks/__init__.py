"""The findings of `check`, by topic."""
