"""What a page's route is handed. Asking to write brings the check against forged requests with it."""

from __future__ import annotations

import secrets
from dataclasses import dataclass, fields
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, Request, Response

from spanloop_collector.access import Denied
from spanloop_collector.http.context import Access, CanAdminister, CanRead, CanWrite
from spanloop_collector.store.admin.edits import Editor
from spanloop_collector.web import templating

AUTHOR_COOKIE = "spanloop_author"


@dataclass(frozen=True, slots=True)
class PageContext(Access):
    """The caller's access, with the request that a page answers."""

    request: Request

    @property
    def author(self) -> str:
        """Return the name that the person gave, or else their key's, which several people may share."""
        key = self.caller.key
        return unquote(self.request.cookies.get(AUTHOR_COOKIE, "")).strip() or (key.name if key else "")

    @property
    def editor(self) -> Editor:
        return Editor(self.author, self.caller.key_label)

    def render(self, template: str, /, status: int = 200, **values: Any) -> Response:
        return templating.render(self.request, self.caller, template, status, values)

    def redirect(self, url: str, notice: str | None = None) -> Response:
        """Answer a form with a redirect. The next page shows the notice once."""
        return templating.redirect(self.request, url, notice)


async def check_csrf(request: Request) -> None:
    """Refuse a request unless its token, in the form or in X-CSRF-Token, equals the cookie's.

    Comparing with the cookie means that no collector has to remember the token.
    """
    expected = request.cookies.get(templating.CSRF_COOKIE, "")
    given = request.headers.get("x-csrf-token") or (await request.form()).get("csrf_token", "")
    # Cookies are shared between the ports of a host, so the browser's Sec-Fetch-Site header must agree too.
    ours = request.headers.get("sec-fetch-site", "none") in ("same-origin", "none")
    if not (ours and expected and secrets.compare_digest(ascii(given), ascii(expected))):
        raise Denied(
            403, "this form has expired or came from another site: copy what you typed, reload the page and try again"
        )


def _page_context(request: Request, access: Access) -> PageContext:
    request.state.caller = access.caller  # for the navigation of an error page
    return PageContext(**{field.name: getattr(access, field.name) for field in fields(access)}, request=request)


async def _reading(request: Request, access: CanRead) -> PageContext:
    return _page_context(request, access)


async def _writing(request: Request, access: CanWrite) -> PageContext:
    await check_csrf(request)
    return _page_context(request, access)


async def _administering(request: Request, access: CanAdminister) -> PageContext:
    await check_csrf(request)
    return _page_context(request, access)


Reading = Annotated[PageContext, Depends(_reading)]
Writing = Annotated[PageContext, Depends(_writing)]
Administering = Annotated[PageContext, Depends(_administering)]  # whatever spends money
