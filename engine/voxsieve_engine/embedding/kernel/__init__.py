"""Jeon and Cheng's utterance kernel."""
