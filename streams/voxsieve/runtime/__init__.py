"""Starts and monitors the worker processes."""
