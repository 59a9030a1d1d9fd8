import logging
import os

import pytest

import spanloop
from spanloop import _guard, testing
from tests.sdk.sink import Sink, refusing_socket


@pytest.fixture(autouse=True)
def _clean_state(monkeypatch, caplog):
    for name in [name for name in os.environ if name.startswith(("OTEL_", "SPANLOOP_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(_guard, "_logged", set())
    spanloop.shutdown()
    yield
    spanloop.shutdown()
    # OpenTelemetry only logs a context that is detached in the wrong place, so no other assertion would see it.
    records = caplog.get_records("call")
    assert not [r.getMessage() for r in records if r.name == "opentelemetry.context" and r.levelno >= logging.WARNING]


@pytest.fixture
def spans():
    with testing.capture() as captured:
        yield captured


@pytest.fixture
def sink():
    with Sink() as server:
        yield server
        server.replies, server.reply = [], (200, {}, b"")
        spanloop.shutdown()


@pytest.fixture
def nowhere():
    with refusing_socket() as held:
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
