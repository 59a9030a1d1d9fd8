"""The client of a collector's API, which the commands, the MCP server and users share."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import islice
from tempfile import SpooledTemporaryFile
from typing import Any
from urllib.parse import quote

import httpx2
import orjson

from spanloop_evals._cases import Case, CaseIssue, note_issues, parse_case
from spanloop_evals._client.periods import moment
from spanloop_evals._client.rows import Row, issue_row, score_row, span_row, trace_row
from spanloop_evals._data import text_of

DEFAULT_ENDPOINT = "http://127.0.0.1:4318"
NEXT_CURSOR = "spanloop-next-cursor"  # the header in which a page of lines says where the next one starts

_TRACES_A_PAGE = 500
_TRACES_A_LOOKUP = 1500  # a key that may only read can send no larger body


class CollectorError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status  # None where nothing answered


class Client:
    """Reads a collector's traces, spans, scores, issues and datasets.

    Lists are fetched page by page as they are read. Each item is a flat dict, so `pandas.DataFrame(client.traces())`
    is a table. The filters are those of the API. `since` and `until` also take a period such as "7d", and `metadata` a
    dict. `limit` ends a list early.

    Args:
        endpoint: The collector's base URL. By default SPANLOOP_ENDPOINT, or else the local one.
        api_key: A key that may read. By default SPANLOOP_API_KEY.
        timeout_seconds: How long to wait for one answer.
    """

    def __init__(
        self, endpoint: str | None = None, api_key: str | None = None, *, timeout_seconds: float = 120
    ) -> None:
        self.endpoint = (endpoint or os.environ.get("SPANLOOP_ENDPOINT") or DEFAULT_ENDPOINT).rstrip("/")
        key = api_key or os.environ.get("SPANLOOP_API_KEY")
        self._http = httpx2.Client(headers={"authorization": f"Bearer {key}"} if key else {}, timeout=timeout_seconds)
        weakref.finalize(self, self._http.close)

    def traces(self, *, limit: int | None = None, **filters: Any) -> Iterator[Row]:
        """Yield the matching traces, newest first, with `metadata.KEY`, `scores.NAME` and `feedback`."""
        items = self.items("/traces", min(limit or _TRACES_A_PAGE, _TRACES_A_PAGE), **_query(filters))
        return map(trace_row, islice(items, limit))

    def spans(self, *, limit: int | None = None, **filters: Any) -> Iterator[Row]:
        """Yield the matching spans, trace by trace or in the order of `sort`. A call that several record comes once."""
        if "sort" in filters:
            return map(span_row, islice(self.items("/spans", min(limit or 1000, 1000), **_query(filters)), limit))
        return (span_row(orjson.loads(line)) for line in islice(self.lines("/export/spans", **_query(filters)), limit))

    def scores(self, *, limit: int | None = None, **filters: Any) -> Iterator[Row]:
        """Yield the current scores of rules and from outside, the latest first. `name` or `rule` chooses one."""
        filters["rule"] = filters.pop("name", None) or filters.get("rule")
        return map(score_row, islice(self.items("/scores", min(limit or 1000, 1000), **_query(filters)), limit))

    def issues(self, *, limit: int | None = None, **filters: Any) -> Iterator[Row]:
        """Yield the issues of the matching traces, the most pressing first. `status` is open, resolved or ignored."""
        return map(issue_row, islice(self.items("/issues", **_query(filters)), limit))

    def trace(self, trace_id: str) -> dict[str, Any]:
        """Return one trace with its spans, scores and feedback, and nothing cut short."""
        found: dict[str, Any] = self.get(f"/traces/{quote(trace_id, safe='')}")
        return found

    def dataset(self, name: str, **filters: Any) -> list[Case]:
        """Return the cases of NAME or NAME@VERSION, ready for `run_experiment`."""
        name, at, version = name.partition("@")
        items = self.items(f"{dataset_path(name)}/cases", version=version if at else None, **filters)
        return [parse_case(item) for item in items]

    def request(self, method: str, path: str, /, *, body: Any = None, **query: Any) -> Any:
        """Call a route under /api/v1, and return its JSON. A body is JSON too, or OTLP's bytes."""
        sent: dict[str, Any] = {"json": body}
        if isinstance(body, bytes):
            sent = {"content": body, "headers": {"content-type": "application/x-protobuf"}}
        with self._reply(method, f"/api/v1{path}", query, "application/json", **sent) as reply:
            reply.read()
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

    def lines(self, path: str, /, **query: Any) -> Iterator[bytes]:
        """Yield every line of a route that answers in pages of JSON Lines."""
        cursor = None
        while True:
            # A page is taken at once, so that a slow reader holds no connection open.
            with SpooledTemporaryFile(32 * 2**20) as page:
                with self._reply("GET", f"/api/v1{path}", query | {"cursor": cursor}, "application/x-ndjson") as reply:
                    for chunk in reply.iter_bytes():
                        page.write(chunk)
                page.seek(0)
                yield from page
            if (cursor := reply.headers.get(NEXT_CURSOR)) is None:
                return

    @contextmanager
    def _reply(
        self, method: str, path: str, query: Mapping[str, Any], media_type: str, **sent: Any
    ) -> Iterator[httpx2.Response]:
        params = {name: value for name, value in query.items() if value is not None}
        try:
            with self._http.stream(method, self.endpoint + path, params=params, **sent) as reply:
                wanted = "application/json" if reply.is_error else media_type
                if not reply.headers.get("content-type", "").startswith(wanted):
                    raise CollectorError(
                        f"{self.endpoint} answered {reply.status_code}, not in JSON", reply.status_code
                    )
                if reply.is_error:
                    reply.read()
                    raise CollectorError(str(reply.json().get("detail")), reply.status_code)
                yield reply
        except (httpx2.TransportError, httpx2.InvalidURL) as error:
            raise CollectorError(f"no collector answers at {self.endpoint} ({error})") from error


def dataset_path(name: str) -> str:
    """Return the dataset's route under the API, or raise ValueError."""
    if "@" in name or "/" in name or not name.strip("."):
        raise ValueError(f"a dataset's name is up to 100 letters, digits, '_', '.' and '-', unlike {name!r}")
    return f"/datasets/{quote(name, safe='', errors='replace')}"


def stored_cases(dataset: str, endpoint: str) -> list[Case]:
    """Fetch the cases of a name that could also have been a file's. The error says that it is neither."""
    try:
        cases = (client := Client(endpoint)).dataset(dataset)
    except (ValueError, CollectorError) as error:
        raise ValueError(f"{dataset} is not a file, and {error}") from error
    with suppress(CollectorError):  # an earlier collector knows no issues, and the cases serve without them
        note_current_issues(client, cases)
    return cases


def note_current_issues(client: Client, cases: list[Case]) -> None:
    """Ask a collector which issues the cases' traces are in now, so that a report can name them with their shares."""
    ids = [case.source.trace_id for case in cases if case.source and case.source.failures and case.source.trace_id]
    found: dict[str, list[CaseIssue]] = {}
    for start in range(0, len(ids), _TRACES_A_LOOKUP):
        answer = client.post("/issues/lookup", {"trace_ids": ids[start : start + _TRACES_A_LOOKUP]})
        found |= {id: [CaseIssue.model_validate(each) for each in issues] for id, issues in answer.items()}
    note_issues(cases, found)


def _query(filters: dict[str, Any]) -> dict[str, Any]:
    query = {f"metadata.{key}": text_of(value) for key, value in (filters.pop("metadata", None) or {}).items()}
    for key, value in filters.items():
        if key in ("since", "until") and value is not None:
            value = value.isoformat() if isinstance(value, datetime) else moment(str(value))
        query[key] = value
    return query
