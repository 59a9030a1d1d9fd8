"""A failure is answered with a page where a person asked, and with the API's JSON where a program did."""

from __future__ import annotations

from fastapi import HTTPException, Request, Response
from fastapi.responses import JSONResponse

from spanloop_collector.access import KEY_COOKIE
from spanloop_collector.http.errors import answer_as_json, error_reply
from spanloop_collector.web.forms import is_from_script
from spanloop_collector.web.templating import link, redirect, render

_FOR_PROGRAMS = {"api", "v1", "healthz", "readyz", "metrics", "openapi.json", "static"}
_TITLES = {
    403: "This is not allowed",
    404: "Nothing is here",
    503: "The store is not answering",
}


class Deleted(HTTPException):
    """The trace that a page is about was deleted on request."""


def answer_as_page_or_json(request: Request, error: Exception) -> Response:
    if request.url.path.lstrip("/").partition("/")[0] in _FOR_PROGRAMS:
        return answer_as_json(request, error)
    reply = error_reply(request, error)
    if is_from_script(request):
        advice = "; sign in again in another tab, then try once more here" if reply.status == 401 else ""
        return JSONResponse({"detail": reply.detail + advice}, reply.status)
    if reply.status == 401:
        return _to_sign_in(request, error)
    matched_no_route = reply.status == 404 and "endpoint" not in request.scope
    values = {
        "title": "This trace was deleted"
        if isinstance(error, Deleted)
        else _TITLES.get(reply.status, "That cannot be done"),
        "typed": getattr(request.state, "typed", ()),
        "code": reply.status,
        "detail": "there is no page at this address" if matched_no_route else reply.detail,
    }
    page = render(request, getattr(request.state, "caller", None), "error.html", reply.status, values)
    page.headers.update(reply.headers or {})
    return page


def _to_sign_in(request: Request, error: Exception) -> Response:
    wanted = request.scope["raw_path"].decode("latin-1") + (f"?{request.url.query}" if request.url.query else "")
    had_key = KEY_COOKIE in request.cookies
    notice = f"You were signed out: {error}." if had_key else None
    response = redirect(request, link("/sign-in", next=wanted if request.method == "GET" else None), notice)
    if had_key:
        response.delete_cookie(KEY_COOKIE)
    return response
