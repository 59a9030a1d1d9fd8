"""Signing in with an API key, which the browser then keeps in a cookie that scripts cannot read."""

from __future__ import annotations

from typing import Annotated

from fastapi import Depends, Form, Request, Response

from spanloop_collector.access import KEY_COOKIE, Authenticator, Denied
from spanloop_collector.web.context import check_csrf
from spanloop_collector.web.forms import page_router
from spanloop_collector.web.templating import redirect, render, set_cookie

router = page_router()

SIGNED_IN_SECONDS = 14 * 86_400


@router.get("/sign-in")
def form(request: Request, next: str = "/") -> Response:
    return render(request, None, "sign_in.html", 200, {"next": next, "problem": None})


@router.post("/sign-in", dependencies=[Depends(check_csrf)])
async def sign_in(request: Request, key: Annotated[str, Form()] = "", next: Annotated[str, Form()] = "/") -> Response:
    authenticator: Authenticator = request.app.state.components.authenticator
    headers = {name: value for name, value in request.headers.items() if name != "authorization"}
    try:
        caller = await authenticator.authenticate("read", headers, key.strip())
    except Denied as error:
        problem = str(error) if key.strip() else "enter an API key"
        return render(request, None, "sign_in.html", error.status, {"next": next, "problem": problem})
    response = redirect(request, next)
    if caller.key:
        set_cookie(request, response, KEY_COOKIE, key.strip(), SIGNED_IN_SECONDS)
    return response


@router.post("/sign-out", dependencies=[Depends(check_csrf)])
def sign_out(request: Request) -> Response:
    response = redirect(request, "/sign-in", "You have signed out.")
    response.delete_cookie(KEY_COOKIE)
    return response
