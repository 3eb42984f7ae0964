"""The model file, the shipped models, and pretrained ones."""
