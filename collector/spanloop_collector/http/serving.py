"""What the collector and the worker both need before they can serve HTTP."""

from __future__ import annotations

import asyncio
import socket

from fastapi.telemetry import TelemetryConfig
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from spanloop_collector.access import Authenticator, is_loopback
from spanloop_collector.settings import Settings, StartupError
from spanloop_collector.store.engine.connection import Store

# Left on, FastAPI follows OTEL_* variables, and a collector would trace its own ingest into itself without end.
NO_TELEMETRY: TelemetryConfig = {"tracing": False, "metrics": False, "logs": False, "auto_configure": False}


def open_authenticator(store: Store, settings: Settings) -> Authenticator:
    authenticator = Authenticator(store, keys_required=settings.require_keys or not is_loopback(settings.host))
    if authenticator.keys_required and not authenticator.has_keys:
        place = "--clickhouse URL" if settings.clickhouse else f"--data {settings.data}"
        raise StartupError(
            f"serving on {settings.host} needs API keys, and there are none. "
            f"Make one with: spanloop keys create --scope admin {place}"
        )
    return authenticator


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        raise StartupError(
            f"cannot listen on {host_port(host, port)} ({error.strerror}); choose another port"
        ) from None


def host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class PromptHeaders(HttpToolsProtocol):
    """Closes a connection whose request's headers do not arrive in time. uvicorn alone would keep it for good."""

    seconds: float = 30
    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._close_after(self.seconds)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._close_after(self.seconds)

    def on_headers_complete(self) -> None:
        self._close_after(None)
        super().on_headers_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._close_after(None)
        super().connection_lost(exc)

    def _close_after(self, seconds: float | None) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = asyncio.get_running_loop().call_later(seconds, self.transport.close) if seconds else None
