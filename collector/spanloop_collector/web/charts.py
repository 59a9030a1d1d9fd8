"""Charts over time, as plain data for static/charts.js and for the table that stands in for it."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from spanloop_collector.store.traces.filters import TraceFilter
from spanloop_collector.store.traces.times import to_ns
from spanloop_collector.web.filtering import Filter
from spanloop_collector.web.formats import iso, percent

T = TypeVar("T")

_MOST_BUCKETS = 60
_BUCKET_SECONDS = (1, 5, 15, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 86_400, 7 * 86_400, 30 * 86_400)


@dataclass(frozen=True, slots=True)
class Point:
    value: float | None
    words: str
    interval: tuple[float, float] | None = None


def rate_point(share: float | None, interval: tuple[float, float], basis: str) -> Point:
    if share is None:
        return Point(None, "no results")
    return Point(share, f"{percent(share)} ({basis}; {percent(interval[0])} to {percent(interval[1])})", interval)


class Timeline:
    """Buckets over only that part of a filter's time which can hold traces, so that a first hour fills a chart."""

    def __init__(
        self,
        chosen: Filter,
        extent: tuple[int, int],
        path: str = "/traces",
        anchor: str = "",
        most_buckets: int = _MOST_BUCKETS,
    ) -> None:
        self._chosen, self._path, self._anchor = chosen, path, anchor
        self._low, self._high = _bounds(chosen.where, extent)
        seconds = (self._high - self._low) / 1e9
        fitting = (size for size in _BUCKET_SECONDS if seconds / size <= most_buckets)
        self.bucket_seconds = next(fitting, 365 * 86_400)

    def chart(self, unit: Literal["count", "ms", "usd", "share"], *series: dict[str, Any]) -> dict[str, Any]:
        size = self.bucket_seconds * 10**9
        return {"unit": unit, "series": series, "from": self._low // size * size // 10**6,
                "to": -(-self._high // size) * size // 10**6, "bucket": size // 10**6}  # fmt: skip

    def series(
        self,
        name: str,
        style: Literal["bar", "line"],
        colour: str,
        buckets: Mapping[int, T],
        point: Callable[[T], Point],
        **narrowed: str,
    ) -> dict[str, Any]:
        """`buckets` are by their start in nanoseconds. Each point leads to its traces, `narrowed` by more filters."""
        points = [
            {"at": start // 10**6, "value": made.value, "words": made.words, "interval": made.interval,
             "url": self._url(start, narrowed)}
            for start, bucket in sorted(buckets.items())
            if (made := point(bucket)).value is not None
        ]  # fmt: skip
        return {"name": name, "style": style, "colour": colour, "points": points}

    def _url(self, start: int, narrowed: dict[str, str]) -> str:
        where, end = self._chosen.where, start + self.bucket_seconds * 10**9
        since = max(start, to_ns(where.since)) if where.since else start
        until = min(end, to_ns(where.until)) if where.until else end
        return self._chosen.url(self._path, period=None, since=iso(since), until=iso(until), **narrowed) + self._anchor


def _bounds(where: TraceFilter, extent: tuple[int, int]) -> tuple[int, int]:
    low = max(extent[0], to_ns(where.since) if where.since else 0)
    high = extent[1] + 1
    if where.since:
        # Enough of a silence to see that traffic has stopped, but not so much that it squeezes the rest.
        high = max(high, min(time.time_ns(), high + (high - low) // 4))
    high = min(high, to_ns(where.until)) if where.until else high
    return min(low, high - 10 * 10**9), high
