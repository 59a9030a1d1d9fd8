"""A limit on the bodies of the API and the pages. FastAPI reads a body before it asks who sent it."""

from __future__ import annotations

from collections.abc import Collection

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from spanloop_collector.access import KEY_COOKIE, Authenticator, Denied

MAX_BYTES = 256 * 2**20  # a whole dataset or run comes in one request
UNAUTHENTICATED_BYTES = 64 * 2**10  # enough to sign in
# Parsed JSON takes about 70 bytes for each value, however short it is. Values are counted by the marks between them.
MAX_VALUES = 10_000_000

_SCORES = "/api/v1/scores"  # the one route with a large body that an ingest key may use


class BodyLimit:
    """Refuses a body that is too large, and any large one from a caller who may not write."""

    def __init__(self, app: ASGIApp, authenticator: Authenticator, exempt: Collection[str]) -> None:
        self._app, self._authenticator, self._exempt = app, authenticator, exempt

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in self._exempt:
            return await self._app(scope, receive, send)
        request, size = HTTPConnection(scope), 0
        marks = 0

        async def limited() -> Message:
            nonlocal size, marks
            message = await receive()
            before, size = size, size + len(message.get("body", b""))
            if before <= UNAUTHENTICATED_BYTES < size:
                try:
                    await self._authenticator.authenticate(
                        "report" if scope["path"] == _SCORES else "write",
                        request.headers,
                        request.cookies.get(KEY_COOKIE),
                    )
                except Denied as denied:
                    raise HTTPException(denied.status, str(denied)) from None
            if max(size, int(request.headers.get("content-length", 0))) > MAX_BYTES:
                raise HTTPException(413, f"the body is larger than {MAX_BYTES // 2**20} MiB")
            marks += sum(map(message.get("body", b"").count, (b",", b"{", b"[")))
            if marks > MAX_VALUES:
                raise HTTPException(413, f"the body holds more than {MAX_VALUES:,} values: send it in several requests")
            return message

        return await self._app(scope, limited, send)
