"""The one holdout split, shared by datasets and calibration."""

from __future__ import annotations

import hashlib

HOLDOUT_SHARE = 0.3


def in_holdout(item_id: str, share: float = HOLDOUT_SHARE) -> bool:
    """Tell whether an id is held out. The answer never changes, so adding items never moves one out of the holdout."""
    # The prefix keeps the split independent of the online sample, which hashes the same trace ids.
    digest = hashlib.sha256(b"holdout:" + item_id.encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:8], "big") < share * 2**64
