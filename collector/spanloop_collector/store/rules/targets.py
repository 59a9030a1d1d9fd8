"""Where each span, trace or session stands with a rule. Due work, the funnel and `explain` all read this one query."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, NamedTuple

from spanloop_collector.store.engine.batches import batches
from spanloop_collector.store.engine.connection import Row, Store
from spanloop_collector.store.rules.versions import OF_RULE, Backfill, RuleVersion
from spanloop_collector.store.traces.arrivals import current_arrivals, current_spans
from spanloop_collector.store.traces.filters import END_OF_TIME_NS, FEEDBACK
from spanloop_collector.store.traces.scores import SelectedBy, current
from spanloop_collector.store.traces.summary import top_span

# How many spans a trace has, and when the last was received. Any arrival changes it, a resend too.
Stamp = tuple[int, int]

OUTCOMES = ("pass", "fail", "skipped", "error")
CONDITIONS = ("service", "version", "name", "tag", "kind")

THUMBS_DOWN = f"SELECT trace_id FROM ({FEEDBACK}) WHERE NOT up"

_IDS = "{ids:Array(String)}"
_RECEIVED = "project = {project:String} AND received_ns >= {since_ns:UInt64} AND received_ns < {until_ns:UInt64}"
_FIRST_RECEIVED = "first_ns >= {since_ns:UInt64} AND first_ns < {until_ns:UInt64}"

_WORK = (
    "subject, span_id, trace_id, session_id, revision, first_ns, last_ns, settles_ns, draw, selected_by, probability,"
    " dropped, scored_by, scored_probability, scored_revision"
)
# A score that a backfill leaves alone is a verdict of this version on this revision, or came after it was asked for.
_BACKFILL_DUE = f"""
    {_FIRST_RECEIVED} AND origin = '' AND settles_ns <= {{created_ns:UInt64}} AND scored_ns < {{created_ns:UInt64}}
    AND if({{errors_only:Bool}}, outcome = 'error', empty(unmet) AND draw < {{sample:Float64}} AND (
        outcome IN ('', 'error') OR over_budget OR scored_version != {{version:String}}
        OR scored_revision < revision))"""


@dataclass(frozen=True, slots=True)
class DueTarget:
    """A span, trace or session that waits for nothing but a rule's score."""

    subject: str  # the trace's id, or the session's for a session rule
    span_id: str  # empty unless the rule scores spans
    trace_id: str
    session_id: str
    revision: int
    first_ns: int  # when its first span was received
    last_ns: int
    settles_ns: int
    draw: float
    selected_by: SelectedBy
    probability: float
    dropped: bool  # it has a score, and a late span has taken it out of the rule's `where`


@dataclass(frozen=True, slots=True)
class TargetState:
    """Where one target stands with a rule, and the facts that explain it."""

    state: str  # an outcome, or waiting, unsampled, unmatched, inactive or excluded
    outcome: str  # of its current score; empty if it has none
    scored_trace_id: str
    in_force: bool
    sample: float
    rate: float
    draw: float
    selected_by: str
    probability: float
    rooted: bool
    settles_ns: int
    wanted: dict[str, str]  # the conditions of `where` that it does not meet
    found: dict[str, list[str]]  # what it has in their place


@dataclass(frozen=True, slots=True)
class FunnelCounts:
    unsampled: int
    waiting: int
    outcomes: dict[str, int]
    oldest: list[tuple[int, str]]  # when the three that have been due longest settled, and their trace ids

    @property
    def sampled(self) -> int:
        return self.waiting + sum(self.outcomes.values())

    @property
    def matched(self) -> int:
        return self.unsampled + self.sampled


def hash_of(key: str) -> str:
    """Return SQL for the first eight bytes of a key's SHA-256, big-endian. High bits sample, and low bits shard."""
    return f"reinterpretAsUInt64(reverse(substring(SHA256({key}), 1, 8)))"


def draw_of(key: str) -> str:
    """Return SQL for a key's draw, from 0 up to 1. What draws less than a rate is sampled at that rate."""
    return f"bitShiftRight({hash_of(key)}, 11) / {2**53}"


def due(
    store: Store, rule: RuleVersion, subjects: Sequence[str], now_ns: int, listed_ns: int = 0, feedback: bool = True
) -> list[DueTarget]:
    """Return the targets among these traces or sessions that wait for nothing but a score.

    A caller that knows that none is listed before `listed_ns`, or that feedback does not matter, spares the search.
    """
    due = "(state = 'waiting' OR dropped) AND settles_ns <= {now_ns:UInt64} ORDER BY settles_ns, subject, span_id"
    narrowing = _of_subjects(rule)
    rows = [
        row
        for ids in batches(subjects)
        for row in _select(store, rule, narrowing, _WORK, due, feedback, ids=ids, now_ns=now_ns, listed_ns=listed_ns)
    ]
    return [_due_target(row, row["dropped"]) for row in rows]


def due_in_backfill(store: Store, rule: RuleVersion, backfill: Backfill, subjects: Sequence[str]) -> list[DueTarget]:
    columns, due = _WORK, f"{_BACKFILL_DUE} ORDER BY settles_ns, subject, span_id"
    rows = [
        row
        for ids in batches(subjects)
        for row in _select(store, rule, _of_subjects(rule), columns, due, backfill=backfill, ids=ids)
    ]
    drawn = {"selected_by": "hash", "probability": backfill.sample, "dropped": False}
    return [_due_target(row | drawn, backfill.errors_only) for row in rows]


def _due_target(row: Row, selected_as_before: bool) -> DueTarget:
    before = row.pop("scored_by"), row.pop("scored_probability")
    if selected_as_before:
        row["selected_by"], row["probability"] = before
    row["revision"] = max(row["revision"], row.pop("scored_revision"))
    return DueTarget(**row)


def count_backfill(store: Store, rule: RuleVersion, backfill: Backfill) -> int:
    return int(_select(store, rule, _of_range(rule), "count() AS due", _BACKFILL_DUE, backfill=backfill)[0]["due"])


def target_states(store: Store, rule: RuleVersion, subject: str) -> list[TargetState]:
    """Return the state of every target of one trace or session, whether or not it matches the rule."""
    found = []
    for row in _select(store, rule, _of_subjects(rule), "*", "1 ORDER BY span_id", ids=[subject]):
        row["wanted"] = {key: row[f"where_{key}"] for key in row["unmet"]}
        row["found"] = {key: row[f"{key}s"] for key in row["unmet"]}
        found.append(TargetState(**{field.name: row[field.name] for field in fields(TargetState)}))
    return found


def funnel(store: Store, rule: RuleVersion, since_ns: int, until_ns: int = END_OF_TIME_NS) -> FunnelCounts:
    """Count the matching targets that were first received in a range, by state."""
    counts = [f"countIf(state = '{state}') AS {state}" for state in ("unsampled", "waiting", *OUTCOMES)]
    oldest = "groupArraySortedIf(3)((settles_ns, toString(trace_id)), state = 'waiting') AS oldest"
    columns = ", ".join([*counts, oldest])
    (row,) = _select(store, rule, _of_range(rule), columns, "1", since_ns=max(since_ns, 0), until_ns=until_ns)
    return FunnelCounts(row["unsampled"], row["waiting"], {each: row[each] for each in OUTCOMES}, row["oldest"])


def session_traces(
    store: Store, project: str, session_ids: Iterable[str], origin: str | None
) -> dict[str, dict[str, Stamp]]:
    """Return the stamp of each session's traces of one origin, by trace id and in order of start."""
    found: dict[str, dict[str, Stamp]] = {}
    for ids in batches(session_ids):
        parameters = {"project": project, "ids": ids, "origin": origin or ""}
        traces = _traces(current_arrivals(store, parameters, _in_sessions(_IDS)), feedback=False, top=False)
        sql = f"""
            SELECT session_id, trace_id, revision, last_ns FROM ({traces})
            WHERE origin = {{origin:String}} AND session_id IN {_IDS} ORDER BY first_start, trace_id"""
        for row in store.query(sql, **parameters):
            found.setdefault(row["session_id"], {})[row["trace_id"]] = row["revision"], row["last_ns"]
    return found


class _Narrowing(NamedTuple):
    """The condition that narrows each table to the targets in question, and the exact one on the targets."""

    arrivals: str
    spans: str
    scores: str
    targets: str


def _of_subjects(rule: RuleVersion) -> _Narrowing:
    traces, subjects = f"trace_id IN {_IDS}", f"subject IN {_IDS}"
    if rule.level == "session":
        return _Narrowing(_in_sessions(_IDS), traces, subjects, subjects)
    return _Narrowing(f"listed_ns >= {{listed_ns:UInt64}} AND {traces}", traces, subjects, "1")


def _of_range(rule: RuleVersion) -> _Narrowing:
    if rule.level == "session":
        arrivals = _in_sessions(f"(SELECT session.value FROM arrivals WHERE {_RECEIVED} AND session.value != '')")
    else:
        arrivals = f"trace_id IN (SELECT trace_id FROM arrivals WHERE {_RECEIVED})"
    return _Narrowing(arrivals, "received_ns >= {since_ns:UInt64}", "scored_ns >= {since_ns:UInt64}", _FIRST_RECEIVED)


def _select(
    store: Store,
    rule: RuleVersion,
    narrowing: _Narrowing,
    columns: str,
    condition: str,
    feedback: bool = True,
    backfill: Backfill | None = None,
    **more: Any,
) -> list[Row]:
    """Query the targets in question. For a backfill, all of them fall under the rule as it is now."""
    waits = {"quiet_ns": rule.quiet_ns, "rootless_quiet_ns": rule.rootless_quiet_ns}
    parameters = {**rule.key, **waits, "level": rule.level, "listed_ns": 0, **(asdict(backfill) if backfill else {})}
    parameters |= {"version": rule.version, **more}
    traces = _traces(current_arrivals(store, parameters, narrowing.arrivals), feedback, top=rule.level != "span")
    targets = _targets(rule, traces, narrowing.spans, narrowing.scores, as_now=backfill is not None)
    return store.query(f"SELECT {columns} FROM ({targets}) WHERE {narrowing.targets} AND {condition}", **parameters)


def _in_sessions(ids: str) -> str:
    return f"trace_id IN (SELECT trace_id FROM arrivals WHERE project = {{project:String}} AND session.value IN {ids})"


def _traces(arrivals: str, feedback: bool, top: bool) -> str:
    """Return a query with one row for each trace.

    Its revision is the number of distinct spans, so a late span raises it and a resend does not.
    """
    grouped = f"""
        SELECT trace_id, min(first_received_ns) AS first_ns, max(received_ns) AS last_ns, min(start_ns) AS first_start,
            max(has_root) AS rooted, uniqExactArray(span_ids) AS revision, max(notEmpty(failed_ids)) AS failed,
            {f"trace_id IN ({THUMBS_DOWN})" if feedback else "0"} AS disliked,
            max(arrivals.origin) AS origin, min(session).value AS session_id, groupArrayArray(arrivals.tags) AS tags
            {", groupArrayArray(tops) AS candidates, groupArrayArray(span_ids) AS ids" if top else ""}
        FROM ({arrivals}) arrivals GROUP BY trace_id"""
    if not top:  # planning the search for the top span takes longer than most of these queries run
        return f"SELECT *, [''] AS services, [''] AS versions, [''] AS names FROM ({grouped})"
    return f"""
        SELECT * EXCEPT top, [top.service] AS services, [top.version] AS versions, [top.name, top.agent_name] AS names
        FROM (SELECT * EXCEPT (candidates, ids), {top_span("candidates", "ids")} AS top FROM ({grouped}))"""


def _units(rule: RuleVersion, traces: str, spans: str) -> str:
    """Return a query with a row for each span, trace or session, in one shape."""
    if rule.level == "session":
        sets = ", ".join(f"groupUniqArrayArray(t.{c}s) AS {c}s" for c in CONDITIONS if c != "kind")
        return f"""
            SELECT session_id AS subject, '' AS span_id, argMax(t.trace_id, (first_start, t.trace_id)) AS trace_id,
                session_id, min(t.first_ns) AS first_ns, max(t.last_ns) AS last_ns, 1 AS rooted,
                sum(t.revision) AS revision, max(t.failed) AS failed, max(t.disliked) AS disliked, '' AS origin,
                {sets}, [''] AS kinds
            FROM ({traces}) t WHERE t.origin = '' AND session_id != '' GROUP BY session_id"""
    shared = "trace_id, session_id, first_ns, last_ns, rooted, revision, failed, disliked, origin, tags"
    if rule.level == "trace":
        return f"""
            SELECT toString(trace_id) AS subject, '' AS span_id, {shared}, services, versions, names, [''] AS kinds
            FROM ({traces})"""
    return f"""
        SELECT toString(trace_id) AS subject, toString(s.span_id) AS span_id, {shared}, [service] AS services,
            [version] AS versions, [title, tool_name, agent_name] AS names, [kind] AS kinds
        FROM ({current_spans(spans, "trace_id, span_id, service, version, title, tool_name, agent_name, kind")}) s
        JOIN ({traces}) t USING trace_id"""


def _targets(rule: RuleVersion, traces: str, spans: str, scores: str, as_now: bool) -> str:
    """Return a query that gives each unit its state and its current score.

    A unit falls under the version of the rule that was in force at its first receipt, or `as_now` under the latest.
    """
    versions = f"""
        SELECT 1 AS one, {"toUInt64(0)" if as_now else "since_ns"} AS from_ns,
            active AND level = {{level:String}} AS in_force,
            sample, rate, on_error, on_thumbs_down, {", ".join(f"where_{c}" for c in CONDITIONS)}
        FROM rule_versions WHERE {OF_RULE} {"ORDER BY since_ns DESC LIMIT 1" if as_now else ""}"""
    results = current(
        f"rule = {{rule:String}} AND {scores}",
        "subject AS scored_subject, span_id AS scored_span_id, toString(trace_id) AS scored_trace_id, scored_ns,"
        " revision AS scored_revision, version AS scored_version, selected_by AS scored_by,"
        " probability AS scored_probability, over_budget, toString(scores.outcome) AS outcome,"
        " max(backfill_id = '') OVER (PARTITION BY subject, span_id) AS scored_live",
    )
    unmet = ", ".join(f"if(where_{c} = '' OR has({c}s, where_{c}), '', '{c}')" for c in CONDITIONS)
    return f"""
        SELECT *, {draw_of("subject")} AS draw, arrayFilter(key -> key != '', [{unmet}]) AS unmet,
            last_ns + if(rooted, {{quiet_ns:UInt64}}, {{rootless_quiet_ns:UInt64}}) AS settles_ns,
            multiIf(draw < rate, 'hash', on_error AND failed, 'error', on_thumbs_down AND disliked, 'feedback', '')
                AS selected_by,
            if(draw < rate, rate, 1) AS probability,
            multiIf(origin != '', 'excluded', NOT in_force, 'inactive', notEmpty(unmet), 'unmatched',
                selected_by = '', 'unsampled', 'waiting') AS unscored,
            if(outcome != '' AND (scored_revision >= revision OR unscored != 'waiting'), outcome, unscored) AS state,
            scored_live AND (origin != '' OR notEmpty(unmet)) AND (outcome != 'skipped' OR over_budget) AS dropped
        FROM (SELECT *, 1 AS unit_one FROM ({_units(rule, traces, spans)})) u
        ASOF LEFT JOIN ({versions}) v ON u.unit_one = v.one AND u.first_ns >= v.from_ns
        LEFT JOIN ({results}) r ON u.subject = r.scored_subject AND u.span_id = r.scored_span_id"""
