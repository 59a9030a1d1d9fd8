"""The HTTP client of a collector's API."""

from spanloop_evals._client.http import (
    DEFAULT_ENDPOINT,
    NEXT_CURSOR,
    Client,
    CollectorError,
    dataset_path,
    stored_cases,
)
from spanloop_evals._client.periods import moment, period_seconds
from spanloop_evals._client.traces import CollectorTraces

__all__ = [
    "DEFAULT_ENDPOINT",
    "NEXT_CURSOR",
    "Client",
    "CollectorError",
    "CollectorTraces",
    "dataset_path",
    "moment",
    "period_seconds",
    "stored_cases",
]
