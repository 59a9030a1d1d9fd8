"""The HTTP client of a collector's API."""

from spanloop_evals._client.http import DEFAULT_ENDPOINT, Client, CollectorError

__all__ = ["DEFAULT_ENDPOINT", "Client", "CollectorError"]
