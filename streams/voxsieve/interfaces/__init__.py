"""Translation between callers and the service."""
