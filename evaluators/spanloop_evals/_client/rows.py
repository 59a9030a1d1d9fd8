"""The API's traces, spans and scores as flat rows of a table."""

from __future__ import annotations

from collections import defaultdict
from datetime import datetime, timedelta, timezone
from statistics import fmean
from typing import Any

Row = dict[str, Any]

_EPOCH = datetime.fromtimestamp(0, timezone.utc)


def trace_row(item: Row) -> Row:
    """Return a trace with a column for each key of its metadata, each A/B test and each score."""
    row = _flat(item, "scores", "feedback")
    votes = item["feedback"]
    row["feedback"] = ("up" if all(vote["passed"] for vote in votes) else "down") if votes else None
    row["feedback_comment"] = "\n".join(vote["comment"] for vote in votes if vote["comment"]) or None
    by_name = defaultdict(list)
    for score in item["scores"]:
        # A rule and an outside score may share a name, and must not share a column.
        by_name[score["rule"], score["source"] == "rule"].append(score)
    for (name, is_rule), scores in by_name.items():
        column = f"scores.{name}" + (".outside" if not is_rule and (name, True) in by_name else "")
        verdicts = [each["outcome"] == "pass" for each in scores if each["outcome"] in ("pass", "fail")]
        passed, value = all(verdicts) if verdicts else None, _combined([each["value"] for each in scores])
        row[column] = passed if is_rule or value is None else value
        if is_rule and value is not None:
            row[f"{column}.value"] = value
    return row


def span_row(item: Row) -> Row:
    return _flat(item)


def score_row(item: Row) -> Row:
    row = {"name": item["rule"], **item, "scored_time": _iso(item["scored_ns"])}
    return {key: value for key, value in row.items() if key != "details" or value is not None}


def issue_row(item: Row) -> Row:
    nested = {key: item[key] or {} for key in ("share", "since_resolved")}
    row = {key: value for key, value in item.items() if key not in nested} | {"share": nested["share"].get("value")}
    row |= {f"share.{key}": nested["share"].get(key) for key in ("low", "high")}
    return row | {f"since_resolved.{key}": nested["since_resolved"].get(key) for key in ("traces", "expected")}


def _flat(item: Row, *without: str) -> Row:
    row = {key: value for key, value in item.items() if key not in ("metadata", "variants", *without)}
    row["start_time"] = _iso(item["start_ns"])
    return row | {
        f"{part}.{key}": value for part in ("metadata", "variants") for key, value in item.get(part, {}).items()
    }


def _combined(values: list[Any]) -> Any:
    """Return one value for the scores of several spans: whether all are true, the mean, or each category."""
    known = [value for value in values if value is not None]
    if len(known) <= 1:
        return known[0] if known else None
    if any(isinstance(value, str) for value in known):
        return ", ".join(sorted(set(map(str, known))))
    return all(known) if all(isinstance(value, bool) for value in known) else fmean(known)


def _iso(ns: int) -> str:
    return (_EPOCH + timedelta(microseconds=ns // 1000)).isoformat(timespec="microseconds")
