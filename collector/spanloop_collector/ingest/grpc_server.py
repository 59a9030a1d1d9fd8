"""OTLP over gRPC, on the same event loop as HTTP."""

from __future__ import annotations

import logging
from functools import partial
from typing import Any

import grpc

from spanloop_collector.access import Authenticator, Denied
from spanloop_collector.ingest.limits import MAX_BODY_BYTES, Refusal, Signal, Unavailable
from spanloop_collector.ingest.receiver import Receiver

log = logging.getLogger(__name__)

_SERVICES: dict[str, Signal] = {
    "opentelemetry.proto.collector.trace.v1.TraceService": "spans",
    "opentelemetry.proto.collector.logs.v1.LogsService": "logs",
}
_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    503: grpc.StatusCode.UNAVAILABLE,
}


async def start(receiver: Receiver, authenticator: Authenticator, address: str) -> grpc.aio.Server:
    """Start the gRPC server. Raise RuntimeError if the address is taken."""

    async def export(signal: Signal, body: bytes, context: grpc.aio.ServicerContext[Any, Any]) -> bytes:
        headers = {name: str(value) for name, value in context.invocation_metadata() or ()}
        try:
            caller = await authenticator.authenticate("ingest", headers)
            with receiver.admit() as claim:
                claim(len(body))
                reply = await receiver.receive(signal, caller.project, body, json=False)
        except (Refusal, Denied) as refusal:
            status, message = refusal.status, str(refusal)
        except Exception:
            log.exception("An export request failed")
            status, message = Unavailable.status, "the collector failed; see its log"
        else:
            receiver.requests.labels("grpc", 200).inc()
            return reply.SerializeToString()
        receiver.requests.labels("grpc", status).inc()
        return await context.abort(_CODES[status], message)

    server = grpc.aio.server(options=[("grpc.max_receive_message_length", MAX_BODY_BYTES), ("grpc.so_reuseport", 0)])
    for service, signal in _SERVICES.items():
        methods: dict[str, Any] = {"Export": grpc.unary_unary_rpc_method_handler(partial(export, signal))}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, methods)])
    server.add_insecure_port(address)
    await server.start()
    return server
