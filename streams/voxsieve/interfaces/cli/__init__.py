"""The `voxsieve` command."""
