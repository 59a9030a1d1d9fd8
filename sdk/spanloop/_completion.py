"""Knowing when a trace is complete, so that the collector need not wait for more spans before it scores it.

A root that ends after every span beneath it says how many spans the trace has. It says nothing if the trace's context
may have gone somewhere that adds spans later: to another process, or to work that is carried on.
"""

from __future__ import annotations

import itertools
import os

_MOST_TRACES = 10_000  # that are followed at once; a root that never ends must not leak


class _Running:
    __slots__ = ("may_grow", "open_spans", "sent")

    def __init__(self) -> None:
        self.open_spans: set[int] = set()
        self.sent = itertools.count(1)  # which needs no lock
        self.may_grow = False


_running: dict[int, _Running] = {}


def note_start(trace_id: int, span_id: int, is_root: bool) -> None:
    if is_root and trace_id not in _running:
        if len(_running) >= _MOST_TRACES:
            _running.clear()
        _running[trace_id] = _Running()
    if (trace := _running.get(trace_id)) is not None:
        trace.open_spans.add(span_id)


def note_handover(trace_id: int) -> None:
    """Note that spans may be added to the trace where this process cannot count them."""
    if (trace := _running.get(trace_id)) is not None:
        trace.may_grow = True


def note_end(trace_id: int, span_id: int, is_root: bool, is_sent: bool = True) -> int | None:
    """Return how many spans the trace has, if this is its root and no more will follow."""
    if (trace := _running.pop(trace_id, None) if is_root else _running.get(trace_id)) is None:
        return None
    sent = next(trace.sent) if is_sent else None
    trace.open_spans.discard(span_id)
    return sent if is_root and not trace.open_spans and not trace.may_grow else None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_running.clear)  # either process may go on with a trace
