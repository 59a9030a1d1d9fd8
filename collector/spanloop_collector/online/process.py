"""The collector's end of an evaluator process."""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

from spanloop_collector.online.process_main import Batch, BatchProgress, Inspection
from spanloop_evals._config import RuleSource

IMPORT_SECONDS = 120
GRACE_SECONDS = 3  # past its deadline, for the process to report the timeout itself

_START = (
    "import sys; sys.path[:] = sys.argv[3:]; from spanloop_collector.online.process_main import main; "
    "main(int(sys.argv[1]), int(sys.argv[2]))"
)


class ProcessLost(Exception):
    """The process crashed or stopped answering, and is gone."""


class Stopped(Exception):
    """The rule is being stopped or replaced."""


class EvaluatorProcess:
    """A process that runs users' evaluators. On Linux, it is killed when the thread that made it ends."""

    def __init__(self, stopping: threading.Event) -> None:
        self._stopping = stopping
        ours, theirs = socket.socketpair()
        with theirs:
            # A new interpreter, never a fork: the engine's threads may hold any lock.
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-c", _START, str(theirs.fileno()), str(os.getpid()), *sys.path],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        ours.setblocking(True)
        self._pipe = Connection(ours.detach())

    def load(self, sources: list[RuleSource]) -> Inspection:
        """Import and describe the rules' evaluators. The process goes on to evaluate with the first."""
        self._send(sources)
        inspection: Inspection = self._receive(IMPORT_SECONDS, f"the import took more than {IMPORT_SECONDS} s")
        return inspection

    def run(self, batch: Batch, timeout_seconds: float) -> Iterator[BatchProgress]:
        self._send(batch)
        silent = f"the evaluator gave no verdict within {timeout_seconds:g} s"
        while True:
            report: BatchProgress = self._receive(timeout_seconds + GRACE_SECONDS, silent)
            yield report
            if report.last:
                return

    @property
    def alive(self) -> bool:
        """Tell whether the process still runs. Between batches, anything to read is the end of the pipe."""
        return not self._pipe.closed and not self._pipe.poll()

    def close(self) -> None:
        if not self._pipe.closed:
            self._pipe.close()
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)  # with whatever the evaluator started
            self._process.wait()

    def _send(self, message: Any) -> None:
        try:
            self._pipe.send_bytes(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
        except RecursionError:
            raise ProcessLost("the trace holds a value that is nested too deeply to evaluate") from None
        except OSError:
            raise self._crashed() from None

    def _receive(self, seconds: float, silent: str) -> Any:
        deadline = time.monotonic() + seconds
        while not self._stopping.is_set():
            try:
                if self._pipe.poll(0.25):
                    return self._pipe.recv()
            except (EOFError, OSError):
                raise self._crashed() from None
            if time.monotonic() > deadline:
                self.close()
                raise ProcessLost(silent)
        self.close()
        raise Stopped

    def _crashed(self) -> ProcessLost:
        self.close()
        code = self._process.returncode
        ending = f"exit code {code}" if code >= 0 else f"signal {-code} ({signal.strsignal(-code)})"
        return ProcessLost(f"the evaluator's process ended with {ending}")
