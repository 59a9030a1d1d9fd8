"""The filter in a page's address: the API's own, with a period in place of `since` and production by default."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Query, Request
from pydantic import ValidationError

from spanloop_collector.store.traces.filters import METADATA, TraceFilter
from spanloop_collector.web.templating import link

PERIOD_SECONDS = {"1h": 3600, "24h": 86_400, "7d": 7 * 86_400, "30d": 30 * 86_400, "all": None}

_TIMES = {"period", "since", "until"}
_NOT_FILTERS = ("id", "page", "cursor", "live", "control", "sort", "by", "fold", "show")

PageNumber = Annotated[int, Query(ge=1, le=10**6)]


@dataclass(frozen=True, slots=True)
class Filter:
    given: dict[str, Any]  # as the address has it: texts, and a list for `tag`
    where: TraceFilter

    def url(self, path: str, /, **changes: Any) -> str:
        """Return the address of a page with this filter and these changes. None takes a field away."""
        return link(path, **{**self.given, **changes})

    def only(self, *names: str) -> Filter:
        """Return the filter with only its times and the named fields."""
        return parse_filter({key: value for key, value in self.given.items() if key in {*_TIMES, *names}})

    def or_recent(self, newest_ns: int) -> Filter:
        """Unless the filter has a time, give it the shortest period from a day up that holds the newest trace."""
        if self.given.keys() & _TIMES:
            return self
        age = time.time() - newest_ns / 1e9
        period = next(name for name, seconds in PERIOD_SECONDS.items() if not seconds or seconds > max(age, 3600))
        return parse_filter({**self.given, "period": period}, type(self.where))


def parse_filter(query: Mapping[str, Any], model: type[TraceFilter] = TraceFilter) -> Filter:
    given = {key: value for key, value in query.items() if "".join(value).strip() and key not in _NOT_FILTERS}
    # A form cannot name a field after what is typed into another, so it sends the key and the value apart.
    if (key := given.pop("metadata_key", "").strip(), value := given.pop("metadata_value", "")) != ("", ""):
        if not key or not value:
            raise HTTPException(400, "a filter by metadata needs both a key and a value")
        given[METADATA + key] = value
    if given.keys() & {"since", "until"}:
        given.pop("period", None)
    fields: dict[str, Any] = {"origin": "production", **given}
    if fields["origin"] == "all":
        del fields["origin"]
    if "q" in fields:
        fields["q"] = fields["q"].strip()
    period = fields.pop("period", "all")
    if period not in PERIOD_SECONDS:
        raise HTTPException(400, f"the period is one of {', '.join(PERIOD_SECONDS)}")
    if seconds := PERIOD_SECONDS[period]:
        fields["since"] = datetime.now(timezone.utc) - timedelta(seconds=seconds)
    try:
        return Filter(given, model.model_validate(fields))
    except ValidationError as error:
        cause = error.errors()[0]
        why = "there is no such filter" if cause["type"] == "extra_forbidden" else cause["msg"]
        raise HTTPException(400, f"the filter “{next(iter(cause['loc']), 'metadata')}” cannot be used: {why}") from None


def filter_in(request: Request, model: type[TraceFilter]) -> Filter:
    tags = [tag for tag in request.query_params.getlist("tag") if tag.strip()]
    return parse_filter(known_parameters(request, model) | {"tag": list(dict.fromkeys(tags))}, model)


def known_parameters(
    request: Request, model: type[TraceFilter] = TraceFilter, own: Sequence[str] = ()
) -> dict[str, Any]:
    """Return the address's filters. The page names any other parameter, except a link tracker's."""
    known = {*model.model_fields, *_NOT_FILTERS, "period", "metadata_key", "metadata_value"}
    given = {key: value for key, value in request.query_params.items() if key not in own}
    unknown = [key for key in given if key not in known and not key.startswith(METADATA)]
    request.state.ignored = [key for key in unknown if not key.startswith("utm_") and not key.endswith("clid")][:5]
    return {key: value for key, value in given.items() if key not in unknown}


async def _from_address(request: Request) -> Filter:
    return filter_in(request, TraceFilter)


Filtered = Annotated[Filter, Depends(_from_address)]


def paged(rows: Sequence[object], page: int, size: int) -> dict[str, Any]:
    """Return one page of `rows` for a template, and what its pager needs."""
    page = min(page, max(len(rows) - 1, 0) // size + 1)
    return {"rows": rows[(page - 1) * size : page * size], "page": page, "page_size": size, "total": len(rows)}
