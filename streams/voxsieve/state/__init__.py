"""A collection: its settings, its stored speakers, and their copies in memory."""
