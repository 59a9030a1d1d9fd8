"""A dataset's version, as a sum over its cases: one case can be added or taken away without reading the others."""

from __future__ import annotations

import hashlib


def line_digest(line: str) -> int:
    return int.from_bytes(hashlib.sha256(line.encode()).digest(), "big")


def version_of(digest_sum: int) -> str:
    return hashlib.sha256(b"%x" % digest_sum).hexdigest()[:12]
