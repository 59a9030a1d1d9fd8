"""A trace's figures, in SQL, from its arrivals. A test holds them equal to those of `read_trace`."""

from __future__ import annotations

MAX_NESTING = 64  # levels between a span that repeats usage and the model call whose usage it repeats


def summaries(arrivals: str) -> str:
    """Return a query with one row for each trace in a query from `current_arrivals`.

    The engine drops the columns that its caller does not use.
    """
    gathered = f"""
        SELECT trace_id, min(listed_ns) AS at_ns, min(start_ns) AS first_ns, max(end_ns) AS last_ns,
            groupArrayArray(span_ids) AS ids, groupArrayArray(parent_ids) AS parents,
            groupArrayArray(failed_ids) AS failures, groupArrayArray(tops) AS candidates,
            groupArrayArray(calls) AS all_calls, groupArrayArray(agents) AS all_agents,
            groupArrayArray(first_step) AS all_steps,
            min(session).value AS session_id, min(user).value AS user_id,
            groupArrayArray(tags) AS all_tags, groupArrayArray(variants) AS all_variants, max(origin) AS any_origin
        FROM ({arrivals}) GROUP BY trace_id"""
    sorted_out = f"""
        SELECT *,
            arrayFilter(c -> c.input_tokens IS NOT NULL OR c.output_tokens IS NOT NULL, all_calls) AS reports,
            arrayFilter(c -> c.llm AND NOT c.stub, all_calls) AS requests,
            {top_span("candidates", "ids")} AS top
        FROM ({gathered})"""
    innermost = f"""
        SELECT *, {_innermost("reports")} AS inner_reports, {_innermost("requests")} AS inner_requests
        FROM ({sorted_out})"""
    once = f"""
        WITH arrayReverseSort(c -> (c.authority, c.id), inner_reports) AS ranked
        SELECT *, if(arrayUniq(inner_reports.call) = length(inner_reports), inner_reports,
            arrayFilter((c, copy) -> copy = 1, ranked, arrayEnumerateUniq(ranked.call))) AS counted
        FROM ({innermost})"""
    return f"""
        SELECT trace_id, at_ns, first_ns AS start_ns, top.name AS name, top.agent_name AS agent_name,
            top.service AS service, top.version AS version, session_id, user_id,
            arraySort(arrayDistinct(all_tags)) AS tags, arrayDistinct(all_variants) AS variants, any_origin AS origin,
            top.parent != 0 AS rootless,
            multiIf(top.failed, 'error', notEmpty(failures), 'recovered', 'ok') AS status,
            toUInt64(if(rootless, greatest(last_ns, first_ns) - first_ns,
                greatest(top.end_ns, top.start_ns) - top.start_ns)) / 1e6 AS duration_ms,
            arrayUniq(ids) AS span_count, arrayUniq(failures) AS error_spans,
            arrayUniq(inner_requests.call) AS llm_calls, counted,
            arrayReduce('sumOrNull', counted.input_tokens) AS input_tokens,
            arrayReduce('sumOrNull', counted.output_tokens) AS output_tokens,
            arrayReduce('sumOrNull', counted.cached_input_tokens) AS cached_input_tokens,
            arrayReduce('sumOrNull', counted.cost_usd) AS cost_usd,
            {_preview_span_ids()} AS preview_span_ids
        FROM ({once})"""


def top_span(candidates: str, span_ids: str) -> str:
    """Return an expression for a trace's top span, chosen as `read_trace` chooses it.

    That is a root, or else a span whose parent is missing. Among equals, it is the one that starts first.
    """
    order = "(t, has_parent) -> (if(t.parent = 0, 0, 1 + has_parent), t.start_ns, bitNot(t.end_ns), t.id)"
    ranked = f"arraySort({order}, {candidates}, {_among(f'{candidates}.parent', span_ids)})"
    return f"if(length({candidates}) = 1, {candidates}, {ranked})[1]"


def _preview_span_ids() -> str:
    """Return SQL for the ids of the spans that a list reads: the top one, and those with the question and answer."""
    models, agents, steps = (
        f"arrayDistinct(arraySort(s -> (s.start_ns, bitNot(s.end_ns), s.id), {spans}).id)"
        for spans in ("arrayFilter(c -> c.llm, all_calls)", "all_agents", "all_steps")
    )
    chosen = f"""[top.id], arraySlice({agents}, 1, 2), arraySlice({steps}, 1, 1),
        arraySlice({models}, 1, 2), arraySlice(arrayReverse({models}), 1, 3)"""
    return f"arrayMap(id -> leftPad(lower(hex(id)), 16, '0'), arrayDistinct(arrayConcat({chosen})))"


def _among(values: str, members: str) -> str:
    """Return SQL that tells for each value whether it is a member.

    It takes linear time. A lambda that calls has() would copy `members` for each value.
    """
    places = f"arraySlice(arrayEnumerateDense(arrayConcat({members}, {values})), length({members}) + 1)"
    known = f"arrayWithConstant(length({values}), arrayUniq({members}))"
    return f"arrayMap((place, known) -> place <= known, {places}, {known})"


def _innermost(calls: str) -> str:
    """Return SQL for the calls that have none of the others below them. Each step of the fold climbs one level."""
    nested = f"hasAny(parents, {calls}.id)"
    reached = _among("ids", f"arrayConcat(above, {calls}.id)")
    climb = f"arrayFilter((up, id, hit) -> hit AND up != id, parents, ids, {reached})"
    levels = f"range(if({nested}, least(arrayUniq(parents), {MAX_NESTING}), 0))"
    ancestors = f"arrayFold((above, level) -> {climb}, {levels}, emptyArrayUInt64())"
    return f"if({nested}, arrayFilter((c, outer) -> NOT outer, {calls}, {_among(f'{calls}.id', ancestors)}), {calls})"
