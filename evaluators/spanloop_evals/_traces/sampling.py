"""Which traces are sampled."""

from __future__ import annotations

import hashlib


def in_sample(trace_id: str, rate: float) -> bool:
    """The draw that online rules make, so a shadow run looks at the traces that they scored."""
    return (int.from_bytes(hashlib.sha256(trace_id.encode()).digest()[:8], "big") >> 11) / 2**53 < rate
