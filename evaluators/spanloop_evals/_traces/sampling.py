"""Which traces are sampled."""

from __future__ import annotations

import hashlib


def in_sample(trace_id: str, rate: float) -> bool:
    """Tell whether a rule at this rate samples the trace. The store repeats this draw in SQL."""
    return (int.from_bytes(hashlib.sha256(trace_id.encode()).digest()[:8], "big") >> 11) / 2**53 < rate
