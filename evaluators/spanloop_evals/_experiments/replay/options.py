"""What the user asks of replay."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from spanloop._replay import ToolCall
from spanloop_evals._experiments.replay.matching import Matcher, names_in

Writes = Literal["refuse", "capture"]
Models = Literal["live", "earlier-turns", "recorded"]


@dataclass(frozen=True, kw_only=True)
class Replay:
    """What answers a call that the recording does not hold exactly. The first five are tried in this order.

    Args:
        matchers: By tool, the names of the arguments that must agree (none: any recorded call will do), or a
            function of the recorded arguments and the new ones.
        stubs: By tool, a result, or a function that takes the tool's arguments.
        borrow: True, or the names of tools, to answer a read with the same call in another case of the dataset.
        live_reads: True, or the names of tools, to let those that are reads run.
        writes: "capture" gives a write a stand-in result. It does not run, and evaluators see the attempt.
        read_only: The names of tools that change nothing, beside those marked `read_only=True`.
        unguarded: The names of tools that run for real, whatever they do.
        models: Which model calls are answered from the case: none ("live"), those of "earlier-turns", or all
            ("recorded").
    """

    matchers: Mapping[str, Matcher] = field(default_factory=dict)
    stubs: Mapping[str, Any] = field(default_factory=dict)
    borrow: bool | Collection[str] = False
    live_reads: bool | Collection[str] = False
    writes: Writes = "refuse"
    read_only: Collection[str] = ()
    unguarded: Collection[str] = ()
    models: Models = "live"

    def __post_init__(self) -> None:
        for name, choices in (("writes", get_args(Writes)), ("models", get_args(Models))):
            if (given := getattr(self, name)) not in choices:
                raise ValueError(f"{name} is {' or '.join(map(repr, choices))}, not {given!r}")


def covers(option: bool | Collection[str], name: str) -> bool:
    return option if isinstance(option, bool) else name in names_in(option)


def is_read(replay: Replay, call: ToolCall) -> bool:
    return call.read_only or covers(replay.read_only, call.name)


def may_run(replay: Replay, call: ToolCall) -> bool:
    """Tell whether a call may run for real where nothing else answers it."""
    return covers(replay.unguarded, call.name) or (is_read(replay, call) and covers(replay.live_reads, call.name))
