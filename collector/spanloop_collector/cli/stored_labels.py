"""A collector's labels with the spans, traces and sessions that they are about, fetched for a judge to see."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Collection
from typing import Any

from pydantic import TypeAdapter

from spanloop_collector.online.subjects import MAX_TURNS, Scene
from spanloop_evals._calibration import Labelled
from spanloop_evals._client import Client, CollectorError
from spanloop_evals._evaluation import PARAMETERS
from spanloop_evals._traces import Trace


class _LeftOutError(Exception):
    pass


class StoredLabels:
    def __init__(self, client: Client, level: str | None, parameters: Collection[str]) -> None:
        """`level` is the rule's; without one, each label is judged at its own."""
        self._client, self._level, self._parameters = client, level, parameters
        self._shape = TypeAdapter(Trace)
        self._trace = functools.cache(self._fetch_trace)
        self._turns = functools.cache(self._fetch_turns)

    def of(self, rule: str) -> tuple[list[Labelled], Counter[str]]:
        """The labelled items, and how many labels were left out for each reason."""
        items, left_out = [], Counter[str]()
        for label in self._client.items("/labels", rule=rule):
            try:
                items.append(self._item(label))
            except _LeftOutError as reason:
                left_out[str(reason)] += 1
        return items, left_out

    def _item(self, label: dict[str, Any]) -> Labelled:
        if label["passed"] is None:
            raise _LeftOutError("a note without a verdict")
        level = "span" if label["span_id"] else "session" if label["session_id"] else "trace"
        if (level, self._level) == ("trace", "session"):  # people label a session from the page of one of its traces
            level = "session"
        if self._level not in (None, level):
            raise _LeftOutError(f"of a {level}, where the rule scores a {self._level}")
        trace = self._trace(label["trace_id"])
        item_id = unit = trace.trace_id
        if level == "session":
            item_id = unit = label["session_id"] or trace.session_id or ""
            if not (unit and self._turns(unit)):
                raise _LeftOutError("of a trace that is in no stored session")
            trace = self._trace(self._turns(unit)[-1])
        span = next((span for span in trace.spans if span.span_id == label["span_id"]), None)
        if span is not None:
            item_id = f"{trace.trace_id}/{span.span_id}"
        elif level == "span":
            raise _LeftOutError("of a span that is not stored")
        # As a live rule shows it, or the calibration would be of another task.
        subject = Scene(trace, self._earlier(trace), span).subject(level, PARAMETERS)
        chosen = {name: label[name] for name in ("note", "selected_by", "probability")}
        return Labelled(id=item_id, unit=unit, label=label["passed"], subject=subject, **chosen)

    def _fetch_trace(self, trace_id: str) -> Trace:
        try:
            return self._shape.validate_python(self._client.get(f"/traces/{trace_id}"))
        except CollectorError as error:
            if error.status == 404:
                raise _LeftOutError("of a trace that is not stored") from None
            raise

    def _earlier(self, trace: Trace) -> list[Trace]:
        if not trace.session_id or "session" not in self._parameters:
            return []
        before = itertools.takewhile(lambda turn: turn != trace.trace_id, self._turns(trace.session_id))
        return [self._trace(turn) for turn in list(before)[1 - MAX_TURNS :]]

    def _fetch_turns(self, session_id: str) -> list[str]:
        return [item["trace_id"] for item in self._client.items("/traces", session_id=session_id)][::-1]
