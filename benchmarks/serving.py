"""A collector in its own process, and load for it. Everything stays on loopback."""

from __future__ import annotations

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil


@dataclass
class Server:
    port: int
    pid: int
    directory: Path
    ready_seconds: float

    def get(self, path: str) -> Any:
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=300) as reply:
            return json.load(reply)

    def peak_megabytes(self) -> float:
        return int(Path(f"/proc/{self.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024

    def megabytes_with_workers(self) -> float:
        return sum(self._of_each(lambda process: process.memory_info().rss)) / 2**20

    def cpu_seconds(self) -> float:
        """Of the collector and its workers, those that have ended included."""
        return sum(self._of_each(lambda process: sum(process.cpu_times()[:4])))

    def _of_each(self, figure: Callable[[psutil.Process], float]) -> Iterator[float]:
        collector = psutil.Process(self.pid)
        for process in (collector, *collector.children()):
            with suppress(psutil.Error):
                yield figure(process)

    def wait_until_idle(self) -> None:
        """Merges go on for a while after the last insert."""
        for _ in range(300):
            before = self.cpu_seconds()
            time.sleep(2)
            if self.cpu_seconds() - before < 0.2:
                return


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def running(command: Sequence[str], health: str, env: Mapping[str, str] | None = None) -> Iterator[Server]:
    """`{port}` and `{directory}` are filled in, in the command and in the environment."""
    with tempfile.TemporaryDirectory() as directory:
        port, began = free_port(), time.perf_counter()
        process = subprocess.Popen(
            [word.format(port=port, directory=directory) for word in command],
            env={
                **os.environ,
                **{key: text.format(port=port, directory=directory) for key, text in (env or {}).items()},
            },
            cwd=directory,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            while not _answers(f"http://127.0.0.1:{port}{health}"):
                assert process.poll() is None and time.perf_counter() - began < 180, f"{command[0]} did not start"
                time.sleep(0.05)
            yield Server(port, process.pid, Path(directory), time.perf_counter() - began)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def spanloop(*flags: str, release: Path | None = None) -> Any:
    """Start a collector. `release` is a checkout of an earlier commit, which runs on the libraries installed here."""
    script = str(Path(sys.executable).with_name("spanloop"))
    folders = [str(release.absolute() / name) for name in ("sdk", "evaluators", "collector")] if release else []
    env = {"PYTHONPATH": os.pathsep.join(folders)} if release else {}
    return running([script, "serve", "--port", "{port}", "--grpc-port", "0", *flags], "/readyz", env)


def _answers(url: str) -> bool:
    try:
        urllib.request.urlopen(url, timeout=5).close()
    except OSError:
        return False
    return True


def send(port: int, bodies: Sequence[bytes], connections: int = 4, header: str = "") -> None:
    """Each connection sends its next request once the last is acknowledged."""

    async def share(mine: Sequence[bytes]) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for body in mine:
            head = f"POST /v1/traces HTTP/1.1\r\nhost: 127.0.0.1:{port}\r\ncontent-type: application/x-protobuf\r\n"
            for _ in range(600):
                writer.write(f"{head}{header}content-length: {len(body)}\r\n\r\n".encode() + body)
                reply = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
                await reader.readexactly(int(reply.split("content-length:")[1].split()[0]))
                if (status := reply.split()[1]) not in ("429", "503"):
                    break
                await asyncio.sleep(0.2)
            assert status == "200", reply
        writer.close()

    async def everything() -> None:
        await asyncio.gather(*(share(bodies[first::connections]) for first in range(connections)))

    asyncio.run(everything())


def spans_per_second(sending: Callable[[], None], spans: int, stored: Callable[[], int]) -> float:
    """From the first request until a query finds every span."""
    began = time.perf_counter()
    sending()
    while stored() < spans:
        assert time.perf_counter() - began < 600, f"only {stored()} of {spans} spans were stored"
        time.sleep(0.1)
    return spans / (time.perf_counter() - began)
