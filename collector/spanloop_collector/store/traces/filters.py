"""Which traces a query is about, and the SQL that says so."""

from __future__ import annotations

from collections.abc import Collection
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.traces.findings import in_issue
from spanloop_collector.store.traces.scores import SCORE_CONDITIONS, scored_traces
from spanloop_collector.store.traces.search import containing
from spanloop_collector.store.traces.summaries import CURRENT_TRACES, catch_up
from spanloop_collector.store.traces.times import END_OF_TIME_NS, to_ns
from spanloop_evals._data import text_of

METADATA = "metadata."  # before a key of a trace's metadata, in a filter or a grouping

_MOST_VALUES = 50


class TraceFilter(BaseModel):
    """Every field that is given must hold. `metadata.KEY` may be given too, for any key of a trace's metadata."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    since: datetime | None = Field(None, description="Started at or after this time; UTC unless it names a zone")
    until: datetime | None = Field(None, description="Started before this time")
    service: str | None = None
    version: str | None = None
    name: str | None = Field(None, description="The top span's name, or its agent's")
    status: Literal["ok", "recovered", "error"] | None = Field(
        None, description="error: the top span failed; recovered: only others did"
    )
    session_id: str | None = None
    user_id: str | None = None
    tag: Annotated[list[str], BeforeValidator(lambda tag: [tag] if isinstance(tag, str) else tag or [])] = Field(
        default_factory=list, max_length=_MOST_VALUES, description="Has this tag; repeat it to ask for several"
    )
    environment: str | None = None
    model: str | None = Field(None, description="Called this model")
    tool: str | None = Field(None, description="Called this tool")
    metadata: dict[str, str] = Field(
        default_factory=dict, max_length=_MOST_VALUES, description="In a URL, write metadata.KEY=VALUE"
    )
    origin: Literal["production", "experiment", "judge"] | None = None
    min_duration_ms: float | None = None
    max_duration_ms: float | None = None
    min_cost_usd: float | None = None
    max_cost_usd: float | None = None
    rule: str | None = Field(None, description="Has a current score from this rule, or an outside one of this name")
    outcome: Literal["pass", "fail", "skipped", "error"] | None = Field(None, description="Has such a current score")
    min_score: float | None = Field(None, description="Has a current score with at least this value")
    max_score: float | None = None
    category: str | None = Field(None, description="Has a current score with this category")
    issue: str | None = Field(None, description="Is in the issue with this id")
    feedback: Literal["up", "down"] | None = None
    q: str | None = Field(None, max_length=200, description="Text in any span, in any letter case")

    @model_validator(mode="before")
    @classmethod
    def _gather_metadata(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not isinstance(nested := given.get("metadata") or {}, dict):
            return given
        dotted = {key.removeprefix(METADATA): value for key, value in given.items() if key.startswith(METADATA)}
        if repeated := [key for key, value in dotted.items() if isinstance(value, list)]:
            raise ValueError(f"give {METADATA}{repeated[0]} one value")
        others = {key: value for key, value in given.items() if not key.startswith(METADATA)}
        return others | {"metadata": {key: text_of(value) for key, value in (nested | dotted).items()}}


_CONDITIONS = {
    **{
        key: f"{key} = {{{key}:String}}"
        for key in ("service", "version", "environment", "status", "session_id", "user_id")
    },
    "name": "(name = {name:String} OR agent_name = {name:String})",
    "tag": "hasAll(tags, {tag:Array(String)})",
    "model": "has(spans.model, {model:String})",
    "tool": "has(spans.tool_name, {tool:String})",
    "origin": "if(origin = '', 'production', origin) = {origin:String}",
    "min_duration_ms": "duration_ms >= {min_duration_ms:Float64}",
    "max_duration_ms": "duration_ms <= {max_duration_ms:Float64}",
    "min_cost_usd": "cost_usd >= {min_cost_usd:Float64}",
    "max_cost_usd": "cost_usd <= {max_cost_usd:Float64}",
}

# One vote for each person and trace: their latest.
FEEDBACK = """
    SELECT trace_id, user_id, argMax(passed, (given_ns, feedback_id)) AS up, argMax(comment, (given_ns, feedback_id))
        AS remark, max(given_ns) AS at_ns
    FROM feedback WHERE project = {project:String} GROUP BY trace_id, user_id"""


def time_range(where: TraceFilter) -> tuple[int, int]:
    return to_ns(where.since) if where.since else 0, to_ns(where.until) if where.until else END_OF_TIME_NS


def listed_between(low: str, high: str) -> str:
    """Return the condition that a trace is listed from one time in nanoseconds up to another, given as SQL."""
    seconds = f"listed_second BETWEEN intDiv({low}, 1000000000) AND intDiv({high}, 1000000000)"
    return f"{seconds} AND at_ns >= {low} AND at_ns < {high}"


def current_traces(store: Store, condition: str = "1", columns: str = "*") -> str:
    """Return a query for `{project}`'s traces that meet a condition. It shows every span that has been acknowledged."""
    catch_up(store)
    return f"SELECT {columns} FROM {CURRENT_TRACES} AND {condition}"


def matching(
    store: Store,
    project: str,
    where: TraceFilter,
    columns: str = "*",
    window: tuple[int, int] | None = None,
    without: Collection[str] = (),
) -> tuple[str, dict[str, Any]]:
    """Return a query for the matching traces, which ends in its conditions, and its parameters.

    A `window` in nanoseconds takes the place of the filter's own times. It should hold few traces, since a search
    then looks at each of them. The fields named in `without` are left for the caller to apply.
    """
    catch_up(store)
    low, high = window or time_range(where)
    given = where.model_dump(include=set(TraceFilter.model_fields) - {"since", "until"}, exclude_defaults=True)
    parameters = {**given, "project": project, "low": low, "high": high}
    listed = listed_between("{low:UInt64}", "{high:UInt64}")
    conditions = [listed if (low, high) != (0, END_OF_TIME_NS) else "1"]
    conditions += [sql for key, sql in _CONDITIONS.items() if key in given and key not in without]
    for place, (key, value) in enumerate(where.metadata.items()):
        conditions.append(f"metadata[{{key_{place}:String}}] = {{value_{place}:String}}")
        parameters |= {f"key_{place}": key, f"value_{place}": value}
    if of_scores := [key for key in SCORE_CONDITIONS if given.get(key) not in (None, "")]:
        conditions.append(f"toString(trace_id) IN ({scored_traces(of_scores)})")
    if where.issue:
        condition, parameters["issue_ids"] = in_issue(store, project, where.issue)
        conditions.append(condition)
    if where.feedback:
        conditions.append(f"trace_id IN (SELECT trace_id FROM ({FEEDBACK}) WHERE up = ({{feedback:String}} = 'up'))")
    if where.q:
        # A span is listed at most an hour after its receipt, which rules out older partitions.
        scope = "received_ns + 3600000000000 >= {low:UInt64}"
        if window:
            scope += f" AND trace_id IN (SELECT trace_id FROM traces WHERE project = {{project:String}} AND {listed})"
        found, searched = containing(store, project, where.q, scope)
        conditions.append(found)
        parameters |= searched
    return f"SELECT {columns} FROM {CURRENT_TRACES} AND {' AND '.join(conditions)}", parameters
