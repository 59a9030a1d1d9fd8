"""Which spans lie above and beneath which. Parents may be missing, or form a loop."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from spanloop_evals._traces.model import Span


def parents_of(spans: Iterable[Span]) -> dict[str, str | None]:
    """Map each span's id to its parent's. A span that names itself has no parent."""
    return {span.span_id: span.parent_id for span in spans if span.parent_id != span.span_id}


def innermost(span_ids: list[str], parents: Mapping[str, str | None]) -> list[str]:
    """Return the ids that have none of the others beneath them."""
    above: set[str] = set()
    for span_id in span_ids:
        parent = parents.get(span_id)
        while parent is not None and parent != span_id and parent not in above:
            above.add(parent)
            parent = parents.get(parent)
    return [span_id for span_id in span_ids if span_id not in above]


def within(ancestors: set[str], span_ids: Iterable[str], parents: Mapping[str, str | None]) -> set[str]:
    """Return the ids that are one of `ancestors` or beneath one."""
    known: dict[str | None, bool] = {None: False} | dict.fromkeys(ancestors, True)
    found = set()
    for span_id in span_ids:
        path = []
        at: str | None = span_id
        while at is not None and at not in known:
            known[at] = False  # ends a loop
            path.append(at)
            at = parents.get(at)
        known.update(dict.fromkeys(path, known[at]))
        if known[span_id]:
            found.add(span_id)
    return found


def outermost(spans: list[Span], parents: Mapping[str, str | None]) -> list[Span]:
    """Return the spans that have none of the others above them."""
    nested = within({span.span_id for span in spans}, filter(None, (parents.get(s.span_id) for s in spans)), parents)
    return [span for span in spans if parents.get(span.span_id) not in nested]
