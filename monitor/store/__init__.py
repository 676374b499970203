"""Our tables, and the only code that writes."""
