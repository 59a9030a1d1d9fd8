"""Times as the store keeps them: nanoseconds since 1970."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone

END_OF_TIME_NS = 2**63 - 1

_EPOCH = datetime.fromtimestamp(0, timezone.utc)


def to_ns(moment: datetime) -> int:
    aware = moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)
    return min(max((aware - _EPOCH) // timedelta(microseconds=1) * 1000, 0), END_OF_TIME_NS)
