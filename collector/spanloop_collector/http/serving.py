"""What the collector and the worker both need before they can serve HTTP."""

from __future__ import annotations

import socket

from fastapi.telemetry import TelemetryConfig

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
