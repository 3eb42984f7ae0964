"""Samples to frames of speech."""
