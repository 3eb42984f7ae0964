"""Frames to voiceprints: one package for each type of model."""
