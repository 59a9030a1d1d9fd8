"""Sessions, and one session as a conversation."""

from __future__ import annotations

from fastapi import APIRouter, HTTPException, Response

from spanloop_collector.store.traces import browse
from spanloop_collector.store.traces.scores import scores_of_traces
from spanloop_collector.store.traces.spans import get_traces
from spanloop_collector.web.filtering import Filter, Filtered, PageNumber
from spanloop_collector.web.visit import Reading, Visit

router = APIRouter()

SESSIONS_PER_PAGE = 50
TURNS_PER_PAGE = 25


@router.get("/sessions")
def sessions(visit: Reading, chosen: Filtered, id: str | None = None, page: PageNumber = 1) -> Response:
    """A session's id is any text, "a/b" and ".." too, so it travels in the query and not in the path."""
    return _conversation(visit, id, chosen, page) if id else _listing(visit, chosen, page)


def _listing(visit: Visit, chosen: Filter, page: int) -> Response:
    store, project = visit.store, visit.project
    if extent := browse.extent(store, project):
        chosen = chosen.or_recent(extent[1])
    ids = browse.find_sessions(store, project, chosen.where, SESSIONS_PER_PAGE + 1, (page - 1) * SESSIONS_PER_PAGE)
    figures = browse.session_figures(store, project, ids[:SESSIONS_PER_PAGE], chosen.where.origin)
    told = browse.briefly(store, project, [row["first_trace_id"] for row in figures.values()])
    return visit.render(
        "sessions.html",
        chosen=chosen,
        sessions=[figures[each] for each in ids if each in figures],
        questions={trace_id: trace.input for trace_id, trace in told.items()},
        page=page,
        more=len(ids) > SESSIONS_PER_PAGE,
        services=browse.recent_services(store, project),
    )


def _conversation(visit: Visit, session_id: str, chosen: Filter, page: int) -> Response:
    store, project, origin = visit.store, visit.project, chosen.where.origin
    figures = browse.session_figures(store, project, [session_id], origin).get(session_id)
    if figures is None:
        raise HTTPException(404, f"there is no session “{session_id[:200]}”")
    ids = browse.session_turns(store, project, session_id, origin, TURNS_PER_PAGE, (page - 1) * TURNS_PER_PAGE)
    traces = get_traces(store, project, ids)
    return visit.render(
        "session.html",
        chosen=chosen,
        session=figures,
        turns=[traces[each] for each in ids if each in traces],
        scores=scores_of_traces(store, project, ids),
        page=page,
        page_size=TURNS_PER_PAGE,
    )
