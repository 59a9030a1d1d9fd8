"""Sessions, and one session as a conversation."""

from __future__ import annotations

from fastapi import HTTPException, Response

from spanloop_collector.store.traces import browse
from spanloop_collector.store.traces.feedback import feedback_of
from spanloop_collector.store.traces.previews import previews_by_id
from spanloop_collector.store.traces.scores import scores_of_traces
from spanloop_collector.web.context import PageContext, Reading
from spanloop_collector.web.filtering import Filter, Filtered, PageNumber
from spanloop_collector.web.forms import page_router

router = page_router()

SESSIONS_PER_PAGE = 50
TURNS_PER_PAGE = 25


@router.get("/sessions")
def sessions(
    context: Reading, chosen: Filtered, id: str | None = None, page: PageNumber = 1, show: str | None = None
) -> Response:
    """List the sessions, or show one. Its id is any text, "a/b" and ".." too, so it cannot be in the path.

    `show` is a trace whose page of turns is wanted.
    """
    if id and show:
        every = browse.session_turns(context.store, context.project, id, chosen.where.origin, 100_000, 0)
        page = every.index(show) // TURNS_PER_PAGE + 1 if show in every and page == 1 else page
        return context.redirect(chosen.url("/sessions", id=id, page=page) + f"#turn-{show[:32]}")
    return _conversation(context, id, chosen, page) if id else _listing(context, chosen, page)


def _listing(context: PageContext, chosen: Filter, page: int) -> Response:
    store, project = context.store, context.project
    if extent := browse.extent(store, project):
        chosen = chosen.or_recent(extent[1])
    hits = browse.find_sessions(store, project, chosen.where, SESSIONS_PER_PAGE + 1, (page - 1) * SESSIONS_PER_PAGE)
    ids = list(hits)
    figures = browse.session_figures(store, project, ids[:SESSIONS_PER_PAGE], chosen.where.origin)
    told = previews_by_id(store, project, [each.first_trace_id for each in figures.values()])
    return context.render(
        "sessions.html",
        chosen=chosen,
        sessions=[figures[each] for each in ids if each in figures],
        questions={trace_id: trace.question for trace_id, trace in told.items()},
        hits=hits if chosen.given.keys() & {"q", "status", "outcome", "feedback"} else {},
        votes=browse.session_votes(store, project, ids),
        page=page,
        more=len(ids) > SESSIONS_PER_PAGE,
        names=browse.recent_names(store, project),
    )


def _conversation(context: PageContext, session_id: str, chosen: Filter, page: int) -> Response:
    store, project, origin = context.store, context.project, chosen.where.origin
    figures = browse.session_figures(store, project, [session_id], origin).get(session_id)
    if figures is None:
        raise HTTPException(404, f"there is no session “{session_id[:200]}”")
    ids = browse.session_turns(store, project, session_id, origin, TURNS_PER_PAGE, (page - 1) * TURNS_PER_PAGE)
    traces = browse.turns_to_show(store, project, ids)
    return context.render(
        "session.html",
        chosen=chosen,
        session=figures,
        turns=[traces[each] for each in ids if each in traces],
        scores=scores_of_traces(store, project, ids),
        feedback=feedback_of(store, project, ids),
        page=page,
        page_size=TURNS_PER_PAGE,
    )
