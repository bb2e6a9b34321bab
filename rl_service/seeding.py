"""Independent random streams from one seed."""

import hashlib


def derive_seed(*parts: object) -> int:
    """Hashed rather than added, so that neighbouring seeds and workers share no stream."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4]) >> 1
