"""What the product does. The CLI, the Python API and the workers all call these."""
