"""One consumer for each topic."""
