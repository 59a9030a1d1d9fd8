"""Requests to a collector's API."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator
from typing import Any

import httpx

DEFAULT_ENDPOINT = "http://127.0.0.1:4318"


class CollectorError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status  # None where nothing answered


class Client:
    """A collector's API. Paths are relative to /api/v1; the key comes from SPANLOOP_API_KEY."""

    def __init__(self, endpoint: str, timeout_seconds: float = 120) -> None:
        self.endpoint = endpoint.rstrip("/")
        key = os.environ.get("SPANLOOP_API_KEY")
        self._http = httpx.Client(headers={"authorization": f"Bearer {key}"} if key else {}, timeout=timeout_seconds)
        weakref.finalize(self, self._http.close)

    def request(self, method: str, path: str, /, *, body: Any = None, **query: Any) -> Any:
        params = {name: value for name, value in query.items() if value is not None}
        try:
            reply = self._http.request(method, f"{self.endpoint}/api/v1{path}", params=params, json=body)
        except (httpx.TransportError, httpx.InvalidURL) as error:
            raise CollectorError(f"no collector answers at {self.endpoint} ({error})") from error
        if not reply.headers.get("content-type", "").startswith("application/json"):
            raise CollectorError(f"{self.endpoint} answered {reply.status_code}, not in JSON", reply.status_code)
        if reply.is_error:
            raise CollectorError(str(reply.json().get("detail")), reply.status_code)
        return reply.json()

    def get(self, path: str, /, **query: Any) -> Any:
        return self.request("GET", path, **query)

    def post(self, path: str, /, body: Any = None, **query: Any) -> Any:
        return self.request("POST", path, body=body, **query)

    def items(self, path: str, /, limit: int = 1000, **query: Any) -> Iterator[Any]:
        """Yield every item of a list, fetching `limit` in each request."""
        cursor = None
        while True:
            page = self.get(path, limit=limit, cursor=cursor, **query)
            yield from page["items"]
            if (cursor := page["next_cursor"]) is None:
                return
