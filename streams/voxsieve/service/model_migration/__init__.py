"""Moves a collection to another model while it stays in service."""
