"""The collector process: one FastAPI application, with gRPC and online evaluation on its event loop."""

from __future__ import annotations

import asyncio
import gc
import logging
import signal
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from importlib.metadata import version

import uvicorn
from fastapi import FastAPI, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest

from spanloop_collector import retention
from spanloop_collector.api import routes
from spanloop_collector.http.bodies import BodyLimit
from spanloop_collector.http.context import CanRead, Components
from spanloop_collector.http.serving import NO_TELEMETRY, PromptHeaders, host_port, listen, open_authenticator
from spanloop_collector.ingest import grpc_server, http
from spanloop_collector.ingest.receiver import Receiver
from spanloop_collector.ingest.writer import Writer
from spanloop_collector.online.service import Online
from spanloop_collector.services.health import StoreHealth
from spanloop_collector.settings import DEFAULT_GRPC_PORT, Settings, StartupError
from spanloop_collector.store.opening import open_store
from spanloop_collector.store.traces.spans import check_readable
from spanloop_collector.web import site

log = logging.getLogger(__name__)

DRAIN_SECONDS = 20  # for the requests in flight at a SIGTERM; under Kubernetes' default grace of 30


class Collector:
    """Serves OTLP, the API and the pages, and evaluates the rules.

    Everything that can fail at start-up fails in the constructor, with StartupError or StoreError.
    On a ClickHouse server the rules are left to workers, unless `evaluate` is set.
    """

    def __init__(self, settings: Settings, evaluate: bool = False) -> None:
        self.settings = settings
        self._evaluates = evaluate or not settings.clickhouse
        with ExitStack() as undo:
            self.store = open_store(settings.data, settings.clickhouse, settings.database)
            undo.callback(self.store.close)
            authenticator = open_authenticator(self.store, settings)
            self._socket = undo.enter_context(listen(settings.host, settings.port))
            if settings.grpc_port:
                listen(settings.host, settings.grpc_port).close()
            host = "127.0.0.1" if settings.host in ("0.0.0.0", "::") else settings.host
            self.url = f"http://{host_port(host, self._socket.getsockname()[1])}"
            self._registry = CollectorRegistry()
            ProcessCollector(registry=self._registry)
            base_url = (settings.public_url or self.url).rstrip("/")
            shard = (0, 1) if self._evaluates else None
            online = Online(self.store, settings.config, self._registry, base_url, settings.intervals, shard)
            health = StoreHealth(self.store, self._registry)
            health.check()
            self.components = Components(self.store, authenticator, online, base_url, health)
            writer = Writer(self.store, health, settings.intervals.gather)
            self._receiver = Receiver(
                self.store, writer, lambda: online.prices, lambda: online.config.scores, self._registry
            )
            self._undo = undo.pop_all()
        self._server = uvicorn.Server(
            uvicorn.Config(
                self._app(),
                log_config=None,
                access_log=False,
                server_header=False,
                ws="none",
                http=PromptHeaders,
                timeout_keep_alive=75,  # longer than a load balancer's usual 60, so that it closes first
                timeout_graceful_shutdown=DRAIN_SECONDS,
            )
        )

    def run(self) -> None:
        """Serve until SIGINT or SIGTERM."""
        if threading.current_thread() is threading.main_thread():
            # uvicorn hands the signal on once it has stopped; an orderly stop should exit with 0.
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, self._server.handle_exit)
            # Spans are many short-lived objects with no cycles, so searching them for garbage is wasted time.
            gc.freeze()
            gc.set_threshold(50_000, 20, 20)
        with self._undo:
            self._server.run([self._socket])

    @contextmanager
    def in_background(self) -> Iterator[Collector]:
        thread = threading.Thread(target=self.run, name="spanloop-server", daemon=True)
        thread.start()
        try:
            while not self._server.started:
                if not thread.is_alive():
                    raise StartupError("the collector did not start")
                time.sleep(0.01)
            yield self
        finally:
            self._server.should_exit = True
            thread.join()

    def _app(self) -> FastAPI:
        # FastAPI's documentation pages load scripts from another host, so only the schema is served.
        app = FastAPI(
            title="spanloop",
            version=version("spanloop"),
            docs_url=None,
            redoc_url=None,
            lifespan=self._lifespan,
            telemetry=NO_TELEMETRY,
        )
        app.add_middleware(BodyLimit, self.components.authenticator, [*http.PATHS, *http.HISTORY_PATHS])
        app.state.components = self.components
        app.router.routes[:0] = http.routes(self._receiver, self.components.authenticator)
        app.get("/healthz", include_in_schema=False)(_alive)
        app.get("/readyz", include_in_schema=False)(self._ready)
        app.get("/metrics", include_in_schema=False)(self._metrics)
        routes.install(app)
        site.install(app)
        return app

    @asynccontextmanager
    async def _lifespan(self, app: FastAPI) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._receiver.close)
            # Loading the price list takes half a second, which the first request should not wait for.
            await asyncio.to_thread(self.components.online.prices.cost, "gpt-4o", 1, 1)
            await self._start_grpc(stack)
            await self.components.online.start()
            stack.push_async_callback(self.components.online.stop)
            stack.callback(asyncio.create_task(self.components.health.keep_checking()).cancel)
            if days := self.settings.retention_days:
                stack.callback(asyncio.create_task(retention.keep_for(self.store, days)).cancel)
            if not self._evaluates:
                log.info("On a ClickHouse server a collector evaluates nothing: run `spanloop worker` for the rules")
            log.info("spanloop is listening on %s", self.url)
            yield

    async def _start_grpc(self, stack: AsyncExitStack) -> None:
        port = self.settings.grpc_port
        if port == 0:
            return
        address = host_port(self.settings.host, port or DEFAULT_GRPC_PORT)
        try:
            listen(self.settings.host, port or DEFAULT_GRPC_PORT).close()
        except StartupError as error:
            log.warning("OTLP over gRPC is off: %s with --grpc-port", error)
            return
        server = await grpc_server.start(self._receiver, self.components.authenticator, address)
        stack.push_async_callback(server.stop, DRAIN_SECONDS)
        log.info("OTLP over gRPC is on %s", address)

    def _ready(self) -> Response:
        check_readable(self.store)
        if self._receiver.writer.failed_lately:
            return JSONResponse({"detail": "the store refuses spans"}, 503)
        return JSONResponse({"status": "ready"})

    def _metrics(self, access: CanRead) -> Response:
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)


async def _alive() -> dict[str, str]:
    return {"status": "alive"}
