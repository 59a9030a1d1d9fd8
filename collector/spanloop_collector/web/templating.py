"""From a template to a response: escaping, the content security policy, and the cookies that every page carries."""

from __future__ import annotations

import gzip
import secrets
from typing import Any
from urllib.parse import quote, unquote, urlencode

from fastapi import HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from spanloop_collector.access import Caller
from spanloop_collector.store.traces.times import to_ns
from spanloop_collector.web import content, folds, formats, images, markdown
from spanloop_collector.web.assets import PLOTLY_URL, plotly_map_styles
from spanloop_collector.web.forms import is_from_script
from spanloop_evals._client import concentration_text, issue_state
from spanloop_evals._data import parse_structure, preview
from spanloop_evals._experiments import describe_answers
from spanloop_evals._render import amount, counted, with_interval
from spanloop_evals._traces import answer_of, history, question_of, turn_of
from spanloop_evals.stats import wilson_interval

CSRF_COOKIE = "spanloop_csrf"
NOTICE_COOKIE = "spanloop_notice"
THEME_COOKIE = "spanloop_theme"

# Plotly adds an empty <style> and fills it through the CSS object model. This is the hash of the empty text.
_EMPTY_STYLE = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"
_HEADERS = {
    "content-security-policy": f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY_STYLE}; "
    "img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",  # under no-referrer, a form's Origin would be "null"
    "cache-control": "no-store",
}
_COMPRESS_FROM_BYTES = 50_000


def link(path: str, /, **query: Any) -> str:
    """Return a URL on this collector. Empty values are left out."""
    given = {key: value for key, value in query.items() if value not in (None, "", [])}
    return f"{path}?{urlencode(given, doseq=True)}" if given else path


def segment(name: str) -> str:
    """Quote a user's name for something as one part of a path."""
    return quote(name, safe="")


templates = Environment(
    loader=PackageLoader("spanloop_collector.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.globals.update(
    link=link,
    new_form_id=lambda: secrets.token_urlsafe(12),
    image_urls=images.urls,
    folded=folds.folded,
    wilson_interval=wilson_interval,
    PLOTLY_URL=PLOTLY_URL,
    plotly_map_styles=plotly_map_styles,
    MAX_CHARACTERS=content.MAX_CHARACTERS,
)
templates.filters["zip"] = zip
templates.tests["small"] = content.is_small
templates.filters.update(
    {
        each.__name__: each
        for each in (
            *(formats.number, formats.compact, formats.percent, formats.points),
            *(formats.duration, formats.money, formats.signed, formats.iso, formats.when),
            *(content.json_text, content.fold_at, content.pieces, content.title_of, content.gist),
            *(markdown.rendered, content.span_title, describe_answers, issue_state, concentration_text),
            *(
                amount,
                with_interval,
                counted,
                parse_structure,
                preview,
                segment,
                to_ns,
                history,
                question_of,
                answer_of,
                turn_of,
            ),
        )
    }
)


def render(request: Request, caller: Caller | None, template: str, status: int, values: dict[str, Any]) -> Response:
    token = request.cookies.get(CSRF_COOKIE) or secrets.token_urlsafe(32)
    # A script that fetches part of a page must not use up the notice meant for the next whole one.
    navigating = request.headers.get("sec-fetch-dest", "document") == "document"
    notice = unquote(request.cookies.get(NOTICE_COOKIE, "")) if navigating else ""
    # Inside a macro or a call block, Jinja keeps the name `caller` for itself.
    shared: dict[str, Any] = {"request": request, "visitor": caller, "csrf_token": token, "notice": notice}
    shared["theme"] = request.cookies.get(THEME_COOKIE)
    shared["warnings"] = request.app.state.components.health.warnings() if caller else []
    shared["ignored"] = getattr(request.state, "ignored", ())
    with folds.folding(request) as folded:
        page = templates.get_template(template).render(**shared, **values)
    if folded.wanted and status == 200:
        if folded.found is None:
            raise HTTPException(404, "that part of the page has changed since; reload the page")
        page = templates.get_template("fold.html").render(**shared, fold=folded.found)
    body, headers = page.encode(errors="replace"), {**_HEADERS, "vary": "accept-encoding"}
    if len(body) >= _COMPRESS_FROM_BYTES and "gzip" in request.headers.get("accept-encoding", ""):
        body, headers["content-encoding"] = gzip.compress(body, 1), "gzip"
    response = HTMLResponse(body, status, headers)
    if token != request.cookies.get(CSRF_COOKIE):
        set_cookie(request, response, CSRF_COOKIE, token)
    if notice:
        response.delete_cookie(NOTICE_COOKIE)
    return response


def redirect(request: Request, url: str, notice: str | None = None) -> Response:
    """Redirect to a page of this collector, whatever `url` says, since it may come from a form."""
    local = url.startswith("/") and url[1:2] not in ("/", "\\")
    response = RedirectResponse(url if local else "/", 204 if is_from_script(request) else 303)
    if notice:
        set_cookie(request, response, NOTICE_COOKIE, quote(notice[:300], errors="replace"), seconds=60)
    return response


def set_cookie(request: Request, response: Response, name: str, value: str, seconds: int | None = None) -> None:
    secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    response.set_cookie(name, value, max_age=seconds, httponly=True, samesite="lax", secure=secure)
