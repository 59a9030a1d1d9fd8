"""Which production traces a shadow run replays."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from spanloop_evals._client import Client, CollectorTraces
from spanloop_evals._render import counted
from spanloop_evals._traces import Trace, earlier_turns, in_sample, is_side_work

# The filters that say whose traffic it is. The others say when it came, or how production did.
_WHOSE = {"service", "version", "name", "session_id", "user_id", "tag", "environment", "metadata"}
_RESULTS = {"status", "outcome", "feedback", "q", "min_duration_ms", "max_duration_ms", "min_cost_usd", "max_cost_usd"}
_FAILURES = {("outcome", "fail"), ("status", "error"), ("status", "recovered"), ("feedback", "down")}


@dataclass(frozen=True, slots=True)
class ShadowSample:
    conversations: list[list[Trace]]  # each ends with the trace to compare on, after its earlier turns
    notes: list[str]
    chosen_for_failing: bool = False


def shadow_filter(query: Mapping[str, Any]) -> dict[str, Any]:
    """Return the filter for production's traces, or raise ValueError if it does not say whose they may be."""
    if not any(_whose(query).values()):
        keys = ", ".join(sorted(_WHOSE))
        raise ValueError(f"say whose inputs the candidate may see, as in --where service=support; by {keys}")
    if query.get("origin", "production") != "production":
        raise ValueError("a shadow run compares with production traces only")
    return {**query, "origin": "production"}


def _whose(query: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in query.items() if key.partition(".")[0] in _WHOSE}


def sample_traces(client: Client, query: Mapping[str, Any], rate: float, limit: int) -> ShadowSample:
    """Take the newest traces that the filter allows and a rule at this rate would sample, one from each session."""
    source = CollectorTraces(client)
    chosen: list[list[Trace]] = []
    allowed, sessions, left_out = 0, set(), Counter[str]()
    for item in client.items("/traces", **query):
        allowed += 1
        if not in_sample(item["trace_id"], rate):
            continue
        if item["session_id"] in sessions:
            # Its turns are not independent, and two trials of one session would share the agent's memory of it.
            left_out["a later turn of the same session was taken"] += 1
        elif trace := source.trace(item["trace_id"]):
            earlier = earlier_turns(source, [trace])[trace.trace_id]
            if reason := _reason_to_leave_out(source, trace, earlier, query):
                left_out[reason] += 1
            else:
                chosen.append([*earlier, trace])
                sessions |= {trace.session_id} - {None}
        if len(chosen) == limit:
            break
    notes = [f"Took {len(chosen):,} of the newest {counted(allowed, 'allowed trace')}, at a sample of {rate:g}."]
    notes += [f"Left out {counted(count, 'trace')}: {why}." for why, count in left_out.items()]
    if not chosen:
        advice = "Raise --sample or widen the filter."
        raise ValueError(" ".join([*notes, advice]) if allowed else "no production trace matches the filter")
    if keys := sorted(_RESULTS & query.keys()):
        notes.append(f"The filter on {', '.join(keys)} chose traces by how production did, which skews the comparison.")
    return ShadowSample(chosen, notes, chosen_for_failing=any(query.get(key) == value for key, value in _FAILURES))


def _reason_to_leave_out(
    source: CollectorTraces, trace: Trace, earlier: list[Trace], query: Mapping[str, Any]
) -> str | None:
    if (session_id := trace.session_id) is None:
        return None
    if earlier:
        whose = _whose(query)
        whose.update(session_id=session_id, origin="production")
        permitted = {item["trace_id"] for item in source.client.items("/traces", **whose)}
        if any(turn.trace_id not in permitted for turn in earlier):
            return "the filter does not allow all its earlier turns"
    if "name" not in query and is_side_work(source, trace):
        return "it is not a turn of its session's conversation"
    return None
