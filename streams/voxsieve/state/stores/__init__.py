"""Where a collection's bytes are kept: SQLite when embedded, Redis for the service."""
