"""A collector's labels, each with what a live rule would show its judge."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from spanloop_evals._calibration.labelled import Labelled
from spanloop_evals._calibration.labels import Label
from spanloop_evals._client import Client, CollectorTraces
from spanloop_evals._evaluation import EvaluationTarget, Level, Subject, needs_earlier_turns
from spanloop_evals._traces import TraceSource, earlier_turns, session_turns


class _LeftOutError(Exception):
    """The label cannot be used. The message says what it is a label of."""


def stored_labels(
    client: Client, rule: str, level: Level | None, parameters: Collection[str]
) -> tuple[list[Labelled], Counter[str]]:
    """Return a rule's labelled items, and how many labels were left out for each reason.

    `level` is the rule's. Without one, each label is judged at its own.
    """
    left_out = Counter[str]()
    fields = ({name: stored[name] for name in Label.model_fields} for stored in client.items("/labels", rule=rule))
    found = labelled_targets(CollectorTraces(client), map(Label.model_validate, fields), level, parameters, left_out)
    return [labelled_item(label, *item_of(target), target.subject()) for label, target in found], left_out


def labelled_targets(
    source: TraceSource,
    labels: Iterable[Label],
    level: Level | None,
    parameters: Collection[str],
    left_out: Counter[str],
) -> Iterator[tuple[Label, EvaluationTarget]]:
    """Yield each usable label with what it is a label of, and count the others by their reason."""
    for label in labels:
        try:
            if label.passed is None:
                raise _LeftOutError("a note without a verdict")
            yield label, _target(source, label, _level_of(label, level), parameters)
        except _LeftOutError as reason:
            left_out[str(reason)] += 1


def item_of(target: EvaluationTarget) -> tuple[str, str]:
    """Return the id of what is judged, and that of its unit: its trace, or its session."""
    unit = (target.level == "session" and target.trace.session_id) or target.trace.trace_id
    return f"{unit}/{target.span.span_id}" if target.span else unit, unit


def labelled_item(label: Label, id: str, unit: str, subject: Subject) -> Labelled:
    how = {"note": label.note, "selected_by": label.selected_by, "probability": label.probability}
    return Labelled(id=id, unit=unit, label=bool(label.passed), subject=subject, **how)  # type: ignore[arg-type]


def _level_of(label: Label, of_rule: Level | None) -> Level:
    own: Level = "span" if label.span_id else "session" if label.session_id else "trace"
    if (own, of_rule) == ("trace", "session"):  # people label a session from the page of one of its traces
        return "session"
    if of_rule not in (None, own):
        raise _LeftOutError(f"of a {own}, where the rule scores a {of_rule}")
    return own


def _target(source: TraceSource, label: Label, level: Level, parameters: Collection[str]) -> EvaluationTarget:
    if (trace := source.traces([label.trace_id]).get(label.trace_id)) is None:
        raise _LeftOutError("of a trace that is not stored")
    if level == "session":
        session_id = label.session_id or trace.session_id
        if not session_id or not (turns := session_turns(source, [session_id]).get(session_id)):
            raise _LeftOutError("of a trace that is in no stored session")
        return EvaluationTarget(level, turns[-1], turns[:-1])
    span = next((span for span in trace.spans if span.span_id == label.span_id), None)
    if level == "span" and span is None:
        raise _LeftOutError("of a span that is not stored")
    earlier = earlier_turns(source, [trace])[trace.trace_id] if needs_earlier_turns(level, parameters) else []
    return EvaluationTarget(level, trace, earlier, span)
