"""The `drift` alert: is the error higher than this model's past leads us to expect? docs/drift.md has the method."""
