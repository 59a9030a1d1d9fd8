"""The HTTP client of a collector's API."""

from spanloop_evals._client.http import DEFAULT_ENDPOINT, Client, CollectorError
from spanloop_evals._client.periods import moment, period_seconds
from spanloop_evals._client.traces import CollectorTraces

__all__ = ["DEFAULT_ENDPOINT", "Client", "CollectorError", "CollectorTraces", "moment", "period_seconds"]
