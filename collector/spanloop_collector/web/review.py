"""Review: a queue of traces for a person to pass or fail. No score is read until they have."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from fastapi import APIRouter, Depends, Form, HTTPException, Query, Request, Response
from pydantic import BaseModel, ValidationError

from spanloop_collector.services.stored_traces import StoredTraces
from spanloop_collector.store.review.labels import (
    StoredLabel,
    count_labels,
    labels_of,
    list_labels,
    put_labels,
    remove_label,
)
from spanloop_collector.store.review.queues import Draw, QueueKind, next_to_review
from spanloop_collector.store.rules.versions import current_rules
from spanloop_collector.store.traces import browse
from spanloop_collector.store.traces.scores import scores_of_traces
from spanloop_collector.web.filtering import Filter, parse_filter
from spanloop_collector.web.templating import segment, set_cookie
from spanloop_collector.web.traces import stored_trace
from spanloop_collector.web.visit import Reading, Visit, Writing
from spanloop_evals._calibration import Label, Name, Selection
from spanloop_evals._data import first_problem
from spanloop_evals._judge import BUILT_IN, Question, Rubric
from spanloop_evals._traces import earlier_turns

router = APIRouter()

AUTHOR_COOKIE = "spanloop_author"
OVERALL = "overall"
EARLIER_TURNS = 25

_NOT_FILTERS = ("queue", "about", "skip", "span", "session")


@dataclass(frozen=True, slots=True)
class Queue:
    """As the address gives it. A trace that was opened by hand is in none, and has no `kind`."""

    kind: QueueKind | None
    about: str  # the criterion: "overall", or a rule's name
    skip: int
    chosen: Filter

    def url(self, path: str = "/review", **changes: Any) -> str:
        own = {"queue": self.kind, "about": None if self.about == OVERALL else self.about, "skip": self.skip or None}
        return self.chosen.url(path, **own | changes)


async def _from_address(
    request: Request,
    queue: QueueKind | None = None,
    about: Name = OVERALL,
    skip: Annotated[int, Query(ge=0, le=10**6)] = 0,
) -> Queue:
    chosen = parse_filter({key: value for key, value in request.query_params.items() if key not in _NOT_FILTERS})
    if queue == "random" and chosen.given.keys() - {"period"}:
        raise HTTPException(400, "a random queue takes no filter but the period; use the queue “filter”")
    return Queue(queue, about, skip, chosen)


Queued = Annotated[Queue, Depends(_from_address)]


class Answer(BaseModel):
    verdict: Literal["pass", "fail"] | None = None  # without one, the person saves the note and moves on
    note: str = ""
    selected_by: Selection = "manual"
    probability: float | None = None


@router.get("/review")
def review_queue(visit: Reading, queue: Queued) -> Response:
    store, project, chosen = visit.store, visit.project, queue.chosen
    kind = queue.kind or ("filter" if chosen.given.keys() - {"period"} else "random")
    if kind != "filter" and (extent := browse.extent(store, project)):
        chosen = chosen.or_recent(extent[1])
    queue = Queue(kind, queue.about, queue.skip, chosen)
    rules = [rule.rule for rule in current_rules(store, project)]
    draw = next_to_review(
        store,
        project,
        kind,
        chosen.where,
        criterion=queue.about,
        scored=queue.about in rules,
        author=_author(visit),
        skip=queue.skip,
    )
    if draw is None:
        return _page(visit, queue, trace=None)
    return _target_page(visit, queue, draw.trace_id, draw.span_id or None, draw.session_id or None, draw)


@router.post("/review/author")
def set_author(visit: Writing, author: Annotated[Name, Form()], back: Annotated[str, Form()] = "/review") -> Response:
    response = visit.redirect(back)
    set_cookie(visit.request, response, AUTHOR_COOKIE, segment(author[:80]), seconds=365 * 86_400)
    return response


@router.get("/review/{trace_id}")
def review_trace(
    visit: Reading, queue: Queued, trace_id: str, span: str | None = None, session: str | None = None
) -> Response:
    return _target_page(visit, queue, trace_id, span, session)


@router.post("/review/{trace_id}")
def save_label(
    visit: Writing,
    queue: Queued,
    trace_id: str,
    answer: Annotated[Answer, Form()],
    span: str | None = None,
    session: str | None = None,
) -> Response:
    author = _author(visit)
    if not author:
        raise HTTPException(422, "a label needs its author: go back, reload the page and give your name")
    trace_id = stored_trace(visit, trace_id).trace_id
    earlier = _own_label(visit, queue, trace_id, span, session)
    passed = answer.verdict == "pass" if answer.verdict else earlier.passed if earlier else None
    note = answer.note.replace("\r\n", "\n").strip()
    if passed is not None or note:
        # Changing a verdict does not change how its trace was chosen; drawing that trace at random does.
        how = earlier if earlier and earlier.passed is not None and answer.selected_by != "random" else answer
        key = {"trace_id": trace_id, "span_id": span, "session_id": session, "rule": queue.about, "author": author}
        said = {"passed": passed, "note": note or None, "selected_by": how.selected_by, "probability": how.probability}
        try:
            put_labels(visit.store, visit.project, [Label.model_validate(key | said)])
        except ValidationError as error:
            raise HTTPException(422, first_problem(error)) from None
    elif earlier:
        remove_label(visit.store, visit.project, earlier)
    if answer.verdict:
        return visit.redirect(queue.url(f"/review/{trace_id}", span=span, session=session))
    if queue.kind is None:
        return visit.redirect(f"/traces/{trace_id}", "Your label is saved." if passed is not None or note else None)
    # What has no verdict stays in the queue, and is stepped over.
    return visit.redirect(queue.url(skip=queue.skip + (passed is None) or None))


def _target_page(
    visit: Visit, queue: Queue, trace_id: str, span_id: str | None, session_id: str | None, draw: Draw | None = None
) -> Response:
    trace = stored_trace(visit, trace_id)
    span = next((each for each in trace.spans if each.span_id == span_id), None)
    if span_id and span is None:
        raise HTTPException(404, "there is no such span")
    label = _own_label(visit, queue, trace.trace_id, span_id, session_id)
    # A queue asks afresh, as the random one does of a trace that was first labelled some other way.
    verdict = label.passed if label and not draw else None
    scores = []
    if verdict is not None:
        found = scores_of_traces(visit.store, visit.project, [trace.trace_id], details=True).get(trace.trace_id, [])
        scores = [s for s in found if queue.about == OVERALL or (s.rule, s.span_id) == (queue.about, span_id)]
    return _page(
        visit,
        queue,
        trace=trace,
        span=span,
        session_id=session_id,
        earlier=earlier_turns(StoredTraces(visit.store, visit.project), [trace])[trace.trace_id][-EARLIER_TURNS:],
        draw=draw,
        label=label,
        verdict=verdict,
        scores=scores,
    )


def _page(visit: Visit, queue: Queue, **values: Any) -> Response:
    store, project, author = visit.store, visit.project, _author(visit)
    last = list_labels(store, project, 1, rule=queue.about, author=author) if author else []
    rules = {rule.rule: rule for rule in current_rules(store, project)}
    rubric = visit.online.judges.get(rules[queue.about].evaluator) if queue.about in rules else None
    return visit.render(
        "review.html",
        queue=queue,
        author=author,
        rules=list(rules),
        criteria=_criteria(rubric) if rubric else None,
        counts=next((row for row in count_labels(store, project) if row["rule"] == queue.about), None),
        last=last[0] if last else None,
        **values,
    )


def _criteria(rubric: Rubric) -> str:
    """A person can only calibrate a judge by answering the same question."""
    asked: list[Rubric | Question] = [BUILT_IN[rubric.builtin], rubric] if rubric.builtin else [rubric]
    lines = [f"It passes when: {each.criteria}" for each in asked if each.criteria]
    return "\n".join(lines + [f"It fails when: {each.fail_criteria}" for each in asked if each.fail_criteria])


def _author(visit: Visit) -> str:
    """People may share a key, so the name that they gave comes before the key's."""
    key = visit.caller.key
    return unquote(visit.request.cookies.get(AUTHOR_COOKIE, "")).strip() or (key.name if key else "")


def _own_label(
    visit: Visit, queue: Queue, trace_id: str, span_id: str | None, session_id: str | None
) -> StoredLabel | None:
    key = (queue.about, _author(visit), span_id, session_id)
    labels = labels_of(visit.store, visit.project, [trace_id]).get(trace_id, [])
    return next((each for each in labels if (each.rule, each.author, each.span_id, each.session_id) == key), None)
