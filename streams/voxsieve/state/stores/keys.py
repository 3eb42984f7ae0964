"""The keyed hash by which stores, change logs, indexes and tombstones identify a speaker."""

import secrets
from hashlib import blake2b

from voxsieve.state.stores.base import get_bucket


def generate_secret() -> str:
    return secrets.token_hex(16)


def derive_speaker_key(name_hash: int, secret: str) -> int:
    """Formats 1 and 2 used `name_hash` itself. Keeping its bucket keeps each entry's cluster slot and watermark."""
    key = int.from_bytes(blake2b(name_hash.to_bytes(8), digest_size=8, key=secret.encode()).digest()) >> 1
    return key - get_bucket(key) + get_bucket(name_hash)
