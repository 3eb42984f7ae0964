"""Voiceprints to decisions about speakers, calls and archived voices. Nothing here writes to the store."""
