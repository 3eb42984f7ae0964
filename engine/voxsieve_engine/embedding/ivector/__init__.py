"""Frames to statistics to i-vectors."""
