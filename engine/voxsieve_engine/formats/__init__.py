"""Manifests, directories of recordings, Kaldi's files, and vector files."""
