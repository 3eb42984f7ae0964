"""Topics, messages and the client."""
