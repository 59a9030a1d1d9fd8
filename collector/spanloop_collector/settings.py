"""How a collector process is set up. Rules, judges and prices are in spanloop.toml instead."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

DEFAULT_DATA = Path(".spanloop")
DEFAULT_DATABASE = "spanloop"
DEFAULT_PORT = 4318
DEFAULT_GRPC_PORT = 4317


class StartupError(Exception):
    """A mistake that the person starting the process can mend. The message says how."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Intervals:
    """How often the collector does its chores, in seconds. Tests shorten these; no flag or config key sets them.

    Most are lower bounds: a chore comes less often when the collector is idle, or when the config allows it.
    """

    gather: float = 0.35  # how long small requests from many senders wait to share an insert
    tick: float = 0.1  # between a rule's checks for a sweep that is ready
    recheck: float = 10  # between two searches for rows that became visible late
    overlap: float = 60  # how late that may be; it covers a slow insert, and clocks that differ
    activity: float = 1  # between two queries for the latest arrival, and so between two searches for due work
    config: float = 0.5  # between two checks of the config file
    budget: float = 2  # between two adjustments of a budgeted rule's rate
    alerts: float = 1  # between two checks for one kind of incident
    retry: float = 1  # the first pause after a failure


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    config: Path | None = None
    data: Path = DEFAULT_DATA
    clickhouse: str | None = field(default=None, repr=False)  # it may hold a password
    database: str = DEFAULT_DATABASE  # of an embedded store
    host: str = "127.0.0.1"
    port: int = DEFAULT_PORT
    grpc_port: int | None = None  # None takes the default port if it is free; 0 is off
    public_url: str | None = None
    require_keys: bool = False
    retention_days: float | None = None
    intervals: Intervals = field(default_factory=Intervals)
