"""A normal stop of a server or a worker delivers the spans of the work that it finished."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.request import urlopen

import pytest

from tests.sdk.sink import Sink, refusing_socket, wait_until

# Each piece of work says that it has begun, and ends only once the test has sent SIGTERM.
WORK = """
import os, pathlib, time
import spanloop
spanloop.init(exit_seconds=20)

@spanloop.agent
def work():
    pathlib.Path(f"begun-{os.urandom(8).hex()}").touch()
    while not pathlib.Path("stopped").exists():
        time.sleep(0.02)
    return b"ok"

def wsgi(environ, start_response):
    start_response("200 OK", [])
    return [work()]

async def asgi(scope, receive, send):
    import asyncio
    body = await asyncio.to_thread(work)
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": body})
"""
CELERY = """
from celery import Celery
app = Celery(broker="filesystem://", fixups=[])
app.conf.broker_transport_options = dict.fromkeys(["data_folder_in", "data_folder_out"], "queue")
task = app.task(work, name="work")
"""
SERVERS = {
    "uvicorn": "uvicorn --lifespan off --fd {} app:asgi",
    "uvicorn with workers": "uvicorn --lifespan off --workers 2 --fd {} app:asgi",
    "gunicorn": "gunicorn --threads 4 --bind fd://{} app:wsgi",
}


@contextmanager
def stopped_in_the_midst(command, directory, sink, pieces, **options):
    """Run a command while the block gives it work, and send SIGTERM once that many pieces have begun."""
    environment = {**os.environ, "SPANLOOP_ENDPOINT": sink.url, "HOME": str(directory), "C_FORCE_ROOT": "1"}
    with subprocess.Popen(
        [sys.executable, "-m", *command.split()], cwd=directory, env=environment, **options
    ) as server:
        try:
            yield
            wait_until(lambda: len(list(directory.glob("begun-*"))) == pieces, seconds=120)
        finally:
            server.terminate()
            (directory / "stopped").touch()


@pytest.mark.parametrize("server", SERVERS)
def test_sigterm_with_requests_in_flight(tmp_path, server):
    (tmp_path / "app.py").write_text(WORK)

    def request():
        with urlopen(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=120) as reply:
            return reply.read()

    with Sink() as sink, refusing_socket() as listener, ThreadPoolExecutor(4) as clients:
        listener.listen()
        command = SERVERS[server].format(listener.fileno())
        with stopped_in_the_midst(command, tmp_path, sink, 4, pass_fds=[listener.fileno()]):
            replies = [clients.submit(request) for _ in range(4)]
        assert [reply.result() for reply in replies] == [b"ok"] * 4
        assert sink.names() == ["invoke_agent work"] * 4


@pytest.mark.slow
def test_a_warm_shutdown_of_celery(tmp_path):
    (tmp_path / "app.py").write_text(WORK + CELERY)
    (tmp_path / "queue").mkdir()
    command = "celery --app app worker --concurrency 2 --without-mingle --without-gossip"
    with Sink() as sink:
        with stopped_in_the_midst(command, tmp_path, sink, 2):
            sending = [sys.executable, "-c", "from app import task; task.delay(); task.delay()"]
            subprocess.run(sending, cwd=tmp_path, env={**os.environ, "SPANLOOP_ENDPOINT": sink.url}, check=True)
        assert sink.names() == ["invoke_agent work"] * 2
