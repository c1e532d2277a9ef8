"""Content hashes, which name everything that is cached or derived."""

import hashlib
import json


def compute_digest(*parts: object) -> str:
    """A stable 128-bit hash of JSON data, in hexadecimal."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
