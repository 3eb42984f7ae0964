"""Audio to voiceprints, as a stream or in batches."""
