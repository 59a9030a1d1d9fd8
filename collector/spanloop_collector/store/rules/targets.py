"""Where each span, trace or session stands with a rule. Due work, the funnel and `explain` all read this one query."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, NamedTuple

from spanloop_collector.store.engine.batches import batches
from spanloop_collector.store.engine.connection import Row, Store
from spanloop_collector.store.rules.versions import OF_RULE, Backfill, RuleVersion
from spanloop_collector.store.traces.filters import FEEDBACK, current_traces
from spanloop_collector.store.traces.scores import SelectedBy
from spanloop_collector.store.traces.summaries import CURRENT_TRACES, catch_up
from spanloop_collector.store.traces.times import END_OF_TIME_NS

# How many spans a trace has, and when the last was received. Any arrival changes it, a resend too.
Stamp = tuple[int, int]

OUTCOMES = ("pass", "fail", "skipped", "error")

THUMBS_DOWN = f"SELECT trace_id FROM ({FEEDBACK}) WHERE NOT up"

_IDS = "{ids:Array(String)}"
_OF_RULES = "project = {project:String} AND rule IN {rules:Array(String)}"
_FIRST_RECEIVED = "first_ns >= {since_ns:UInt64} AND first_ns < {until_ns:UInt64}"

_WORK = (
    "subject, span_id, trace_id, session_id, revision, bytes, first_ns, last_ns, settles_ns, draw, selected_by,"
    " probability, dropped, scored_by, scored_probability, scored_revision"
)
# A score that a backfill leaves alone is a verdict of this version on this revision, or came after it was asked for.
_BACKFILL_DUE = f"""
    {_FIRST_RECEIVED} AND origin = '' AND settles_ns <= {{created_ns:UInt64}} AND scored_ns < {{created_ns:UInt64}}
    AND if({{errors_only:Bool}}, outcome = 'error', empty(unmet) AND draw < {{sample:Float64}} AND (
        outcome IN ('', 'error') OR over_budget OR scored_version != {{version:String}}
        OR scored_revision < revision))"""


# By key of `where`, the pairs of key and value that a target has. `_config.Where` owns these rules.
_OF_TRACE = {
    "environment": "[('environment', environment)]",
    "tag": "arrayMap(tag -> ('tag', tag), tags)",
    "metadata": "arrayMap((key, value) -> (concat('metadata.', key), value), metadata.keys, metadata.values)",
}
_OF_TOP_SPAN = {
    "service": "[('service', service)]",
    "version": "[('version', version)]",
    "name": "[('name', name), ('name', agent_name)]",
    "model": "arrayMap(model -> ('model', model), arrayDistinct(spans.model))",
    "tool": "arrayMap(tool -> ('tool', tool), arrayDistinct(spans.tool_name))",
}
_OF_SPAN = {
    **{key: f"[('{key}', spans.{key})]" for key in ("service", "version", "model", "kind")},
    "name": "[('name', spans.name), ('name', spans.agent_name), ('name', spans.tool_name)]",
    "tool": "[('tool', spans.tool_name)]",
}


@dataclass(frozen=True, slots=True)
class DueTarget:
    """A span, trace or session that waits for nothing but a rule's score."""

    subject: str  # the trace's id, or the session's for a session rule
    span_id: str  # empty unless the rule scores spans
    trace_id: str
    session_id: str
    revision: int
    bytes: int  # of its trace, or of its session, as sent
    first_ns: int  # when its first span was received; for history, when it began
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
    history: bool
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
    store: Store,
    rules: Sequence[RuleVersion],
    subjects: Sequence[str],
    now_ns: int,
    listed_seconds: Collection[int] = (),
    feedback: bool = True,
) -> dict[str, list[DueTarget]]:
    """Return, by rule, the targets among these traces or sessions that wait for nothing but a score.

    The rules have one project, level and quiet time. A caller that knows the seconds at which the traces are listed,
    or that feedback does not matter, spares the search. Only what has been summarised is seen.
    """
    due = "(state = 'waiting' OR dropped) AND settles_ns <= {now_ns:UInt64} ORDER BY settles_ns, subject, span_id"
    narrowing = _of_subjects(rules[0])
    if listed_seconds:
        narrowing = narrowing._replace(traces=f"listed_second IN {{seconds:Array(UInt32)}} AND {narrowing.traces}")
    found = defaultdict(list)
    bound: dict[str, Any] = {"now_ns": now_ns, "seconds": sorted(listed_seconds)}
    for ids in batches(subjects):
        for row in _select(store, rules, narrowing, f"rule, {_WORK}", due, feedback, ids=ids, **bound):
            found[row.pop("rule")].append(_due_target(row, row["dropped"]))
    return dict(found)


def due_in_backfill(store: Store, rule: RuleVersion, backfill: Backfill, subjects: Sequence[str]) -> list[DueTarget]:
    columns, due = _WORK, f"{_BACKFILL_DUE} ORDER BY settles_ns, subject, span_id"
    rows = [
        row
        for ids in batches(subjects)
        for row in _select(store, [rule], _of_subjects(rule), columns, due, backfill=backfill, ids=ids)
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
    catch_up(store)
    (row,) = _select(store, [rule], _of_range(store, rule), "count() AS due", _BACKFILL_DUE, backfill=backfill)
    return int(row["due"])


def target_states(store: Store, rule: RuleVersion, subject: str) -> list[TargetState]:
    """Return the state of every target of one trace or session, whether or not it matches the rule."""
    catch_up(store)
    found = []
    for row in _select(store, [rule], _of_subjects(rule), "*", "1 ORDER BY span_id", ids=[subject]):
        row["wanted"] = dict(row["unmet"])
        row["found"] = {key: [value for name, value in row["facts"] if name == key] for key in row["wanted"]}
        found.append(TargetState(**{field.name: row[field.name] for field in fields(TargetState)}))
    return found


def funnel(store: Store, rule: RuleVersion, since_ns: int, until_ns: int = END_OF_TIME_NS) -> FunnelCounts:
    """Count the matching targets that were first received in a range, by state."""
    counts = [f"countIf(state = '{state}') AS {state}" for state in ("unsampled", "waiting", *OUTCOMES)]
    oldest = "groupArraySortedIf(3)((settles_ns, toString(trace_id)), state = 'waiting') AS oldest"
    columns = ", ".join([*counts, oldest])
    catch_up(store)
    (row,) = _select(store, [rule], _of_range(store, rule), columns, "1", since_ns=max(since_ns, 0), until_ns=until_ns)
    return FunnelCounts(row["unsampled"], row["waiting"], {each: row[each] for each in OUTCOMES}, row["oldest"])


def session_traces(
    store: Store, project: str, session_ids: Iterable[str], origin: str | None
) -> dict[str, dict[str, Stamp]]:
    """Return the stamp of each session's traces of one origin, by trace id and in order of start."""
    found: dict[str, dict[str, Stamp]] = {}
    wanted = f"session_id IN {_IDS} AND origin = {{origin:String}} ORDER BY start_ns, trace_id"
    sql = current_traces(store, wanted, "session_id, trace_id, span_count, last_ns")
    for ids in batches(session_ids):
        for row in store.query(sql, project=project, ids=ids, origin=origin or ""):
            found.setdefault(row["session_id"], {})[row["trace_id"]] = row["span_count"], row["last_ns"]
    return found


class _Narrowing(NamedTuple):
    """The condition that narrows each table to the targets in question, and the exact one on the targets."""

    traces: str
    scores: str
    targets: str
    keys: Collection[str] = (*_OF_TRACE, *_OF_SPAN)  # of `where`, to which the facts of each target can be limited


def _of_subjects(rule: RuleVersion) -> _Narrowing:
    return _Narrowing(f"{'session_id' if rule.level == 'session' else 'trace_id'} IN {_IDS}", f"subject IN {_IDS}", "1")


def _of_range(store: Store, rule: RuleVersion) -> _Narrowing:
    traces = _FIRST_RECEIVED.replace("first_ns", "dated_ns")
    if rule.level == "session":
        traces = f"session_id IN (SELECT session_id FROM traces WHERE project = {{project:String}} AND {traces})"
    used = store.query(f"SELECT DISTINCT arrayJoin(conditions).1 AS key FROM rule_versions WHERE {OF_RULE}", **rule.key)
    keys = {row["key"].partition(".")[0] for row in used}
    return _Narrowing(traces, "scored_ns >= {since_ns:UInt64}", _FIRST_RECEIVED, keys)


def _select(
    store: Store,
    rules: Sequence[RuleVersion],
    narrowing: _Narrowing,
    columns: str,
    condition: str,
    feedback: bool = True,
    backfill: Backfill | None = None,
    **more: Any,
) -> list[Row]:
    """Query the targets in question. For a backfill, all of them fall under the rule as it is now."""
    first = rules[0]
    parameters = {key: getattr(first, key) for key in ("project", "level", "quiet_ns", "rootless_quiet_ns")}
    parameters |= asdict(backfill) if backfill else {}
    parameters |= {"rules": [rule.rule for rule in rules], "version": first.version, **more}
    targets = _targets(_units(first.level, narrowing, feedback), narrowing.scores, as_now=backfill is not None)
    return store.query(f"SELECT {columns} FROM ({targets}) WHERE {narrowing.targets} AND {condition}", **parameters)


def _units(level: str, narrowing: _Narrowing, feedback: bool) -> str:
    """Return a query with a row for each rule and each span, trace or session, in one shape.

    A revision is a number of distinct spans, so a late span raises it and a resend does not.
    """
    pairs = _OF_TRACE | (_OF_SPAN if level == "span" else _OF_TOP_SPAN)
    facts = ", ".join(["[('', '')]", *(sql for key, sql in pairs.items() if key in narrowing.keys)])
    rule, disliked = "arrayJoin({rules:Array(String)}) AS rule", f"trace_id IN ({THUMBS_DOWN})" if feedback else "0"
    if level == "session":
        traces = f"SELECT *, arrayConcat({facts}) AS own_facts, {disliked} AS own_dislike FROM {CURRENT_TRACES}"
        sessions = f"""
            SELECT session_id AS subject, '' AS span_id, argMax(t.trace_id, (start_ns, t.trace_id)) AS trace_id,
                session_id, min(t.history) AS history, if(history, min(t.dated_ns), minIf(t.dated_ns, NOT t.history))
                    AS first_ns, max(t.last_ns) AS last_ns, 1 AS rooted, 0 AS complete,
                sum(span_count) AS revision, sum(t.bytes) AS bytes, max(status != 'ok') AS failed,
                max(own_dislike) AS disliked, '' AS origin, groupUniqArrayArray(own_facts) AS facts
            FROM ({traces} AND {narrowing.traces} AND origin = '' AND session_id != '') t GROUP BY session_id"""
        return f"SELECT *, {rule} FROM ({sessions})"
    source = CURRENT_TRACES.replace(" WHERE ", " ARRAY JOIN spans WHERE ") if level == "span" else CURRENT_TRACES
    return f"""
        SELECT toString(trace_id) AS subject, {"spans.id" if level == "span" else "''"} AS span_id, trace_id,
            session_id, history, dated_ns AS first_ns, last_ns, NOT rootless AS rooted, complete,
            span_count AS revision, bytes,
            status != 'ok' AS failed, {disliked} AS disliked, origin, arrayConcat({facts}) AS facts, {rule}
        FROM {source} AND {narrowing.traces}"""


def _targets(units: str, scores: str, as_now: bool) -> str:
    """Return a query that gives each unit its state and its current score.

    A unit falls under the version of the rule that was in force at its first receipt, or `as_now` under the latest.
    """
    versions = f"""
        SELECT rule AS of_rule, {"toUInt64(0)" if as_now else "since_ns"} AS from_ns,
            active AND level = {{level:String}} AS in_force,
            sample, rate, on_error, on_thumbs_down, conditions, is_prompt
        FROM rule_versions WHERE {_OF_RULES} {"ORDER BY since_ns DESC LIMIT 1" if as_now else ""}"""
    results = f"""
        SELECT toString(rule) AS scored_rule, subject AS scored_subject, span_id AS scored_span_id,
            max(backfill_id = '') AS scored_live, max((revision, scored_ns, toString(outcome), over_budget,
                toString(trace_id), toString(version), toString(selected_by), probability)) AS score
        FROM scores WHERE {_OF_RULES} AND {scores} GROUP BY rule, subject, span_id"""
    return f"""
        SELECT *, score.1 AS scored_revision, score.2 AS scored_ns, score.3 AS outcome, score.4 AS over_budget,
            score.5 AS scored_trace_id, score.6 AS scored_version, score.7 AS scored_by, score.8 AS scored_probability,
            {draw_of("subject")} AS draw, arrayFilter(pair -> NOT has(facts, pair), conditions) AS unmet,
            last_ns + multiIf(history OR (complete AND is_prompt), 0, rooted, {{quiet_ns:UInt64}},
                {{rootless_quiet_ns:UInt64}}) AS settles_ns,
            multiIf(draw < rate, 'hash', on_error AND failed, 'error', on_thumbs_down AND disliked, 'feedback', '')
                AS selected_by,
            if(draw < rate, rate, 1) AS probability,
            multiIf(origin != '', 'excluded', history OR NOT in_force, 'inactive', notEmpty(unmet), 'unmatched',
                selected_by = '', 'unsampled', 'waiting') AS unscored,
            if(outcome != '' AND (scored_revision >= revision OR unscored != 'waiting'), outcome, unscored) AS state,
            scored_live AND (origin != '' OR notEmpty(unmet)) AND (outcome != 'skipped' OR over_budget) AS dropped
        FROM ({units}) u
        ASOF LEFT JOIN ({versions}) v ON u.rule = v.of_rule AND u.first_ns >= v.from_ns
        LEFT JOIN ({results}) r
            ON u.rule = r.scored_rule AND u.subject = r.scored_subject AND u.span_id = r.scored_span_id"""
