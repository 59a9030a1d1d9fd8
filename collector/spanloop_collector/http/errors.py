"""The status, text and headers that answer each kind of failure, in the API and on the error pages alike."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from spanloop_collector.access import Denied
from spanloop_collector.services import errors
from spanloop_collector.store import Damaged, StoreError, TooCostly, TooLarge
from spanloop_collector.store.traces.metrics import TooManyRows

log = logging.getLogger(__name__)

_STATUSES: dict[type[Exception], int] = {
    TooManyRows: 400,
    TooLarge: 422,
    errors.TooBroad: 400,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.Gone: 410,
    errors.Invalid: 422,
    errors.ModelFailed: 502,
}


@dataclass(frozen=True, slots=True)
class ErrorReply:
    status: int
    detail: str
    headers: Mapping[str, str] | None = None


def error_reply(request: Request, error: Exception) -> ErrorReply:
    """Return what to tell the caller. A failure of the store is logged, and its text is kept from the caller."""
    if isinstance(error, HTTPException):
        return ErrorReply(error.status_code, error.detail, error.headers)
    if isinstance(error, Denied):
        return ErrorReply(error.status, str(error), {"www-authenticate": "Bearer"} if error.status == 401 else None)
    if isinstance(error, RequestValidationError):
        causes = [f"{'.'.join(map(str, cause['loc'][1:] or cause['loc']))}: {cause['msg']}" for cause in error.errors()]
        return ErrorReply(422, _encodable("; ".join(causes[:5])))
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return ErrorReply(status, _encodable(str(error)))
    log.error("The store failed on %s: %s", request.url.path, error)
    if isinstance(error, TooCostly):
        return ErrorReply(400, f"{error}: ask for a shorter period, or narrow the filter")
    if isinstance(error, Damaged):
        return ErrorReply(500, f"{error}: restore a backup")
    return ErrorReply(503, "the store cannot answer now; see the collector's log", {"retry-after": "1"})


def answer_as_json(request: Request, error: Exception) -> Response:
    """Answer a failure with `{"detail": "one line of text"}`."""
    reply = error_reply(request, error)
    return JSONResponse({"detail": reply.detail}, reply.status, reply.headers)


def handle_errors(app: FastAPI, answer: Callable[[Request, Exception], Response] = answer_as_json) -> None:
    """Have the application answer every expected kind of failure with `answer`."""
    for kind in (HTTPException, Denied, RequestValidationError, StoreError, *_STATUSES):
        app.add_exception_handler(kind, answer)


def _encodable(text: str) -> str:
    """Replace lone surrogates, which a message can quote from the caller's JSON."""
    return text.encode(errors="replace").decode()
