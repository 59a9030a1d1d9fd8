"""What every form has in common on the server. `static/forms.js` is the browser's half.

That script sends a form in the background, and so shows a refusal beside what was typed. Without it the error page
gives the text back. Either way, a form that arrives twice is carried out once.
"""

from __future__ import annotations

import asyncio
import hashlib
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response
from fastapi.routing import APIRoute

from spanloop_collector.access import KEY_COOKIE

Text = Annotated[str, Form()]

FORM_ID = "form_id"  # a field with a new value each time that a form is shown

_REPEAT_SECONDS = 30
_NOT_TYPED = ("csrf_token", FORM_ID, "key", "seen", "back", "next", "trace_id", "note", "version")


@dataclass(slots=True)
class _Sent:
    """The last that was sent from one showing of a form."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    at: float = field(default_factory=time.monotonic)
    content: str = ""
    answer: Response | None = None


class _PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, recent = super().get_route_handler(), dict[str, _Sent]()

        async def once(request: Request) -> Response:
            form = await request.form()
            texts = [(name, value) for name, value in form.multi_items() if isinstance(value, str)]
            is_typed = (
                pair for pair in texts if pair[0] not in _NOT_TYPED or (pair[0] == "note" and "/review" in self.path)
            )
            request.state.typed = [
                (name, text) for name, text in is_typed if text.strip() and not name.startswith("was_")
            ]
            if not form.get(FORM_ID):
                return await handle(request)
            for stale in [id for id, sent in recent.items() if time.monotonic() - sent.at > _REPEAT_SECONDS]:
                del recent[stale]
            sent = recent.setdefault(_digest(form[FORM_ID], request.cookies.get(KEY_COOKIE)), _Sent())
            async with sent.lock:
                if sent.answer is not None and sent.content == _digest(request.url.query, request.url.path, texts):
                    return sent.answer
                answer = await handle(request)
                sent.at, sent.content = time.monotonic(), _digest(request.url.query, request.url.path, texts)
                sent.answer = answer if "location" in answer.headers else None
                return answer

        return once if "POST" in (self.methods or ()) else handle


def page_router() -> APIRouter:
    return APIRouter(route_class=_PageRoute)


def is_from_script(request: Request) -> bool:
    return "x-background-form" in request.headers


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
