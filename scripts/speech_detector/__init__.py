"""Trains the speech detector on recorded speech and synthesised non-speech.

Training uses no recorded music, so real music is a held-out test.
"""
