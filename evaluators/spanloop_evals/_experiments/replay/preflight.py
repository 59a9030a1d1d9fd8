"""Refusing a replay before any trial, where a tool would run without replay being asked."""

from __future__ import annotations

import gc
from collections.abc import Sequence

from spanloop import _interception
from spanloop._replay import decorated_tools
from spanloop_evals._cases import HOSTED, Case
from spanloop_evals._experiments.replay.options import Replay, covers

# By top-level package and class name, the tools that replay intercepts where their framework dispatches them.
_FRAMEWORK_TOOLS = {("langchain_core", "BaseTool"), ("agents", "FunctionTool"), ("pydantic_ai", "Tool")}


class UnsafeReplayError(ValueError):
    """Replay cannot keep a tool from running. The message says which, and the way out."""


def require_working_patches() -> None:
    if _interception.failures:
        raise UnsafeReplayError(f"replay cannot intercept this release of {_interception.failures[0]}")


def require_interceptable(cases: Sequence[Case], replay: Replay) -> None:
    """Raise UnsafeReplayError if a case's recorded tool came from something that replay cannot intercept."""
    doubtful = {
        name: (case, library)
        for case in cases
        for name, library in (case.recorded_run.recorded_by if case.recorded_run else {}).items()
        if not covers(replay.unguarded, name)
        and (replay.models != "recorded" if library == HOSTED else name not in decorated_tools)
    }
    # Another tracing library may have recorded the tools of a framework that we do intercept.
    known = _framework_tools() if doubtful else set()
    for name, (case, library) in doubtful.items():
        if library == HOSTED:
            raise UnsafeReplayError(
                f"case {case.id} used the tool {name!r}, which {HOSTED} runs, so replay cannot keep it from running. "
                f"Use --models recorded, or let it run with --unguarded {name}"
            )
        if name not in known:
            raise UnsafeReplayError(
                f"case {case.id} used the tool {name!r}, which {library} recorded and replay cannot intercept, so it "
                f"would really run. Put @spanloop.tool on its function, or let it run with --unguarded {name}"
            )


def _framework_tools() -> set[str]:
    """Return the names of the frameworks' tools that exist in this process. They keep no list of them."""
    objects = gc.get_objects()
    kinds = {
        kind
        for kind in {id(type(each)): type(each) for each in objects}.values()
        if any((str(base.__module__).partition(".")[0], base.__name__) in _FRAMEWORK_TOOLS for base in kind.__mro__)
    }
    ids = set(map(id, kinds))
    return {getattr(each, "name", "") for each in objects if id(type(each)) in ids}
