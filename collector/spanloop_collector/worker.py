"""The worker process: one shard of online evaluation, against a ClickHouse server."""

from __future__ import annotations

import logging
import signal
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing

import uvicorn
from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, ProcessCollector, generate_latest

from spanloop_collector.http.errors import handle_errors
from spanloop_collector.http.serving import NO_TELEMETRY, host_port, listen, open_authenticator
from spanloop_collector.online.service import Online
from spanloop_collector.settings import DEFAULT_PORT, Settings
from spanloop_collector.store.opening import open_store
from spanloop_collector.store.traces.spans import check_readable

log = logging.getLogger(__name__)


class Worker:
    """Evaluates one shard. What can fail at start-up fails in the constructor, with StartupError or StoreError."""

    def __init__(self, settings: Settings, index: int, shards: int) -> None:
        with ExitStack() as undo:
            self._store = undo.enter_context(closing(open_store(settings.data, settings.clickhouse)))
            self._authenticator = open_authenticator(self._store, settings)
            self._socket = undo.enter_context(listen(settings.host, settings.port))
            self._registry = CollectorRegistry()
            ProcessCollector(registry=self._registry)
            total = Gauge(
                "spanloop_worker_shards", "N of this worker's --shard I/N", ["shard"], registry=self._registry
            )
            total.labels(index).set(shards)
            base_url = (settings.public_url or f"http://127.0.0.1:{DEFAULT_PORT}").rstrip("/")
            self._online = Online(
                self._store, settings.config, self._registry, base_url, settings.intervals, (index, shards)
            )
            self._undo = undo.pop_all()
        url = f"http://{host_port(settings.host, self._socket.getsockname()[1])}"
        self._greeting = f"The worker for shard {index}/{shards} is listening on {url}"

    def run(self) -> None:
        """Evaluate until SIGINT or SIGTERM."""
        config = uvicorn.Config(self._app(), log_config=None, access_log=False, server_header=False, ws="none")
        server = uvicorn.Server(config)
        # uvicorn hands the signal on once it has stopped; an orderly stop should exit with 0.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        with self._undo:
            server.run([self._socket])

    def _app(self) -> FastAPI:
        app = FastAPI(openapi_url=None, lifespan=self._lifespan, telemetry=NO_TELEMETRY)
        handle_errors(app)
        app.get("/healthz")(self._alive)
        app.get("/readyz")(self._ready)
        app.get("/metrics")(self._metrics)
        return app

    @asynccontextmanager
    async def _lifespan(self, app: FastAPI) -> AsyncIterator[None]:
        await self._online.start()
        log.info(self._greeting)
        yield
        await self._online.stop()

    async def _alive(self) -> dict[str, str]:
        return {"status": "alive"}

    def _ready(self) -> dict[str, str]:
        check_readable(self._store)
        return {"status": "ready"}

    async def _metrics(self, request: Request) -> Response:
        await self._authenticator.authenticate("read", request.headers)
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)
