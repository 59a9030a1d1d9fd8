"""OTLP over HTTP. Every reply, an error too, is in the request's own encoding."""

from __future__ import annotations

import asyncio
import logging
import zlib
from collections.abc import Callable
from functools import partial

from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from spanloop_collector.access import Authenticator, Denied
from spanloop_collector.ingest.limits import (
    MAX_BODY_BYTES,
    BadRequest,
    BodyTooLarge,
    Refusal,
    Signal,
    Unavailable,
    Unsupported,
)
from spanloop_collector.ingest.receiver import Receiver
from spanloop_collector.ingest.uploads import Uploads

log = logging.getLogger(__name__)

PROTOBUF, JSON = "application/x-protobuf", "application/json"
PATHS: dict[str, Signal] = {
    "/v1/traces": "spans",
    "/api/public/otel/v1/traces": "spans",  # Langfuse's SDKs add this to their base URL
    "/v1/logs": "logs",
}
# What `spanloop import` sends is OTLP too, and is answered as the rest of the API is.
HISTORY_PATHS: dict[str, Signal] = {"/api/v1/import/spans": "spans", "/api/v1/import/logs": "logs"}

# The realm tells the SDK that this is a collector, and so may be given spanloop's key.
_CHALLENGE = 'Bearer realm="spanloop"'

_STEP_BYTES = 2**20


def routes(receiver: Receiver, authenticator: Authenticator) -> list[Route]:
    async def export(signal: Signal, request: Request) -> Response:
        reply: Message
        try:
            caller = await authenticator.authenticate("ingest", request.headers)
            json = _is_json(request)
            with receiver.admit() as claim:
                body = await _body(request, receiver.uploads, claim)
                status, reply = 200, await receiver.receive(signal, caller.project, body, json)
        except (Refusal, Denied) as refusal:
            status, reply = refusal.status, Status(message=str(refusal))
        except (ClientDisconnect, asyncio.TimeoutError):
            status, reply = 503, Status(message="the body did not arrive in time")
        except Exception:
            # A sender discards its batch on a 500.
            log.exception("An export request failed")
            status, reply = Unavailable.status, Status(message="the collector failed; see its log")
        receiver.requests.labels("http", status).inc()
        headers = {503: {"retry-after": "1"}, 401: {"www-authenticate": _CHALLENGE}}.get(status)
        if _media_type(request) == JSON:
            return Response(MessageToJson(reply, indent=None), status, headers, JSON)
        return Response(reply.SerializeToString(), status, headers, PROTOBUF)

    async def history(signal: Signal, request: Request) -> Response:
        try:
            caller = await authenticator.authenticate("write", request.headers)
            json = _is_json(request)
            with receiver.admit() as claim:
                body = await _body(request, receiver.uploads, claim)
                return JSONResponse(await receiver.receive_history(signal, caller.project, body, json))
        except (Refusal, Denied) as refusal:
            return JSONResponse({"detail": str(refusal)}, refusal.status)
        except (ClientDisconnect, asyncio.TimeoutError):
            return JSONResponse({"detail": "the body did not arrive in time"}, 503)

    return [
        Route(path, partial(handler, signal), methods=["POST"])
        for handler, paths in ((export, PATHS), (history, HISTORY_PATHS))
        for path, signal in paths.items()
    ]


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def _is_json(request: Request) -> bool:
    if _media_type(request) not in (PROTOBUF, JSON):
        raise Unsupported(f"the Content-Type must be {PROTOBUF} or {JSON}")
    return _media_type(request) == JSON


async def _body(request: Request, uploads: Uploads, claim: Callable[[int], None]) -> bytes:
    """Return the body, inflated. It takes its share of the collector's memory only once all of it has arrived."""
    encoding = request.headers.get("content-encoding", "").strip().lower()
    if encoding not in ("", "identity", "gzip", "deflate"):
        raise Unsupported("the Content-Encoding must be gzip, deflate or none")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise BodyTooLarge
    pieces: list[bytes] = []
    size = 0

    def keep(piece: bytes) -> None:
        nonlocal size
        size += len(piece)
        if size > MAX_BODY_BYTES:
            raise BodyTooLarge
        claim(len(piece))
        pieces.append(piece)

    inflater, is_empty = _Inflater(keep) if encoding in ("gzip", "deflate") else None, True
    async with uploads.whole(request.stream()) as file:
        while chunk := file.read(_STEP_BYTES):
            is_empty = False
            (inflater.feed if inflater else keep)(chunk)
    if inflater and not is_empty and not inflater.complete:
        raise BadRequest(f"the {encoding} body is cut off")
    return b"".join(pieces)


class _Inflater:
    """Decompresses a body in steps, so that the size limit is checked before the memory is allocated."""

    def __init__(self, keep: Callable[[bytes], None]) -> None:
        self._keep = keep
        self._stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # either header

    @property
    def complete(self) -> bool:
        return self._stream.eof

    def feed(self, chunk: bytes) -> None:
        while chunk:
            if self._stream.eof:  # a gzip body may have several members
                self._stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
            try:
                self._keep(self._stream.decompress(chunk, _STEP_BYTES))
            except zlib.error as error:
                raise BadRequest(f"the body cannot be inflated: {error}") from None
            chunk = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
