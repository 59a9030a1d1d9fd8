"""Times as people give them to a filter: an ISO time, or how long ago."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone

_PERIOD = re.compile(r"(\d{1,4})([smhdw])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def moment(text: str) -> str:
    """Turn a period such as 12h into the ISO time that long ago. Other text is left for the collector to check."""
    if _PERIOD.fullmatch(text):
        return (datetime.now(timezone.utc) - timedelta(seconds=period_seconds(text))).isoformat()
    return text


def period_seconds(period: str) -> int:
    if not (match := _PERIOD.fullmatch(period)):
        raise ValueError(f"{period!r} is not a period such as 30s, 5m, 12h, 7d or 2w")
    return int(match[1]) * _SECONDS[match[2]]
