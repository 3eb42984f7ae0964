"""The Python API: `Voxsieve`, which blocks, and the async `Client`."""
