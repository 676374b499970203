"""Read-only SQL against a source: pairing, what changed, and what differs per database."""
