"""Review: a queue of traces for a person to pass or fail. No score is read until they have."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Form, HTTPException, Query, Request, Response

from spanloop_collector.http import paging
from spanloop_collector.services.review import OVERALL, Answer, criteria_text, find_label, save_answer, scores_beside
from spanloop_collector.services.stored_traces import StoredTraces
from spanloop_collector.store.review.labels import count_labels, list_labels
from spanloop_collector.store.review.queues import QueueItem, QueueKind, next_to_review
from spanloop_collector.store.rules.versions import current_rules
from spanloop_collector.store.traces import browse
from spanloop_collector.store.traces.previews import previews_by_id
from spanloop_collector.web.context import AUTHOR_COOKIE, PageContext, Reading, Writing
from spanloop_collector.web.filtering import Filter, known_parameters, parse_filter
from spanloop_collector.web.forms import page_router
from spanloop_collector.web.templating import segment, set_cookie
from spanloop_collector.web.traces import stored_trace
from spanloop_evals._calibration import LabelKey, Name
from spanloop_evals._traces import Trace, earlier_turns

router = page_router()

EARLIER_TURNS = 25

_NOT_FILTERS = ("queue", "about", "skip", "span", "session")


@dataclass(frozen=True, slots=True)
class Queue:
    """A review queue, as the address gives it. A trace that was opened by hand is in none, and has no `kind`."""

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
    chosen = parse_filter(known_parameters(request, own=_NOT_FILTERS))
    if queue == "random" and chosen.given.keys() - {"period"}:
        raise HTTPException(400, "a random queue takes no filter but the period; use the queue “filter”")
    return Queue(queue, about, skip, chosen)


Queued = Annotated[Queue, Depends(_from_address)]


@router.get("/review")
def review_queue(context: Reading, queue: Queued) -> Response:
    store, project, chosen = context.store, context.project, queue.chosen
    kind = queue.kind or ("filter" if chosen.given.keys() - {"period"} else "random")
    if kind != "filter" and (extent := browse.extent(store, project)):
        chosen = chosen.or_recent(extent[1])
    queue = Queue(kind, queue.about, queue.skip, chosen)
    rules = [rule.rule for rule in current_rules(store, project)]
    item = next_to_review(
        store,
        project,
        kind,
        chosen.where,
        criterion=queue.about,
        scored=queue.about in rules,
        author=context.author,
        skip=queue.skip,
    )
    if item is None:
        return _page(context, queue, trace=None)
    return _target_page(context, queue, item.trace_id, item.span_id or None, item.session_id or None, item)


@router.get("/labels")
def labels(context: Reading, about: Name | None = None, everyone: bool = False, cursor: str | None = None) -> Response:
    author = None if everyone else context.author or None
    after, limit = paging.position(cursor, paging.BY_TIME), paging.DEFAULT_LIMIT
    listed = list_labels(context.store, context.project, limit + 1, after, rule=about, author=author)
    found = paging.page(listed, limit, lambda label: (label.at_ns, label.trace_id))
    traces = previews_by_id(context.store, context.project, [label.trace_id for label in found["items"]])
    return context.render(
        "labels.html", labels=found["items"], cursor=found["next_cursor"], traces=traces, about=about, author=author
    )


@router.post("/review/author")
def set_author(context: Writing, author: Annotated[Name, Form()], back: Annotated[str, Form()] = "/review") -> Response:
    response = context.redirect(back)
    set_cookie(context.request, response, AUTHOR_COOKIE, segment(author[:80]), seconds=365 * 86_400)
    return response


@router.get("/review/{trace_id}")
def review_trace(
    context: Reading, queue: Queued, trace_id: str, span: str | None = None, session: str | None = None
) -> Response:
    return _target_page(context, queue, trace_id, span, session)


@router.post("/review/{trace_id}")
def save_label(
    context: Writing,
    queue: Queued,
    trace_id: str,
    answer: Annotated[Answer, Form()],
    span: str | None = None,
    session: str | None = None,
) -> Response:
    if not context.author:
        raise HTTPException(422, "a label needs its author: go back, reload the page and give your name")
    with stored_trace(context, trace_id) as trace:
        trace_id = trace.trace_id
    key = _label_key(context, queue, trace_id, span, session)
    label = save_answer(context.store, context.project, key, answer, context.caller.key_label)
    if answer.verdict:
        return context.redirect(queue.url(f"/review/{trace_id}", span=span, session=session))
    if queue.kind is None:
        return context.redirect(f"/traces/{trace_id}", "Your label is saved." if label else None)
    # What has no verdict stays in the queue, and is stepped over.
    skip = queue.skip if label and label.passed is not None else queue.skip + 1
    return context.redirect(queue.url(skip=skip or None))


def _target_page(
    context: PageContext,
    queue: Queue,
    trace_id: str,
    span_id: str | None,
    session_id: str | None,
    item: QueueItem | None = None,
) -> Response:
    with stored_trace(context, trace_id) as trace:
        span = next((each for each in trace.spans if each.span_id == span_id), None)
        if span_id and span is None:
            raise HTTPException(404, "there is no such span")
        key = _label_key(context, queue, trace.trace_id, span_id, session_id)
        label = find_label(context.store, context.project, key)
        # A queue asks afresh, as the random one does of a trace that was first labelled some other way.
        verdict = label.passed if label and not item else None
        return _page(
            context,
            queue,
            trace=trace,
            span=span,
            session_id=session_id,
            earlier=_earlier(context, trace),
            item=item,
            label=label,
            verdict=verdict,
            scores=[] if verdict is None else scores_beside(context.store, context.project, key),
        )


def _earlier(context: PageContext, trace: Trace) -> list[Trace]:
    """Return the last turns before a trace. More traces than that are read, since a session holds other work too."""
    source = StoredTraces(context.store, context.project)
    return earlier_turns(source, [trace], most=3 * EARLIER_TURNS)[trace.trace_id][-EARLIER_TURNS:]


def _page(context: PageContext, queue: Queue, **values: Any) -> Response:
    store, project, author = context.store, context.project, context.author
    last = list_labels(store, project, 1, rule=queue.about, author=author) if author else []
    rules = {rule.rule: rule for rule in current_rules(store, project)}
    live = context.online.rule(project, queue.about)
    rubric = live.source.rubric if live else None
    return context.render(
        "review.html",
        queue=queue,
        author=author,
        rules=list(rules),
        criteria=criteria_text(rubric) if rubric else None,
        counts=count_labels(store, project, queue.about),
        last=last[0] if last else None,
        **values,
    )


def _label_key(
    context: PageContext, queue: Queue, trace_id: str, span_id: str | None, session_id: str | None
) -> LabelKey:
    """Return the key of this person's label. It is checked only when a label is saved under it."""
    return LabelKey.model_construct(
        trace_id=trace_id, span_id=span_id, session_id=session_id, rule=queue.about, author=context.author
    )
