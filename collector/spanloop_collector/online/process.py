"""The collector's end of an evaluator process."""

from __future__ import annotations

import contextlib
import logging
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
from typing import IO, Any

import psutil

from spanloop_collector.online.process_main import Batch, BatchProgress, Inspection
from spanloop_evals._config import RuleSource
from spanloop_evals._render import printable

log = logging.getLogger(__name__)

IMPORT_SECONDS = 120
GRACE_SECONDS = 3  # past its deadline, for the process to report the timeout itself
OUTPUT_BYTES_A_MINUTE = 64 * 2**10  # of what evaluators print, into the log

_WATCH_SECONDS = 0.05
_LINE_BYTES = 2000
_START = (
    "import sys; sys.path[:] = sys.argv[3:]; from spanloop_collector.online.process_main import main; "
    "main(int(sys.argv[1]), int(sys.argv[2]))"
)


class ProcessLost(Exception):
    """The process crashed or stopped answering, and is gone."""

    def __init__(self, reason: str, *, may_be_inherited: bool = False) -> None:
        super().__init__(reason)
        self.may_be_inherited = may_be_inherited  # earlier work in the process may be the cause, and not this


class Stopped(Exception):
    """The rule is being stopped or replaced."""


class EvaluatorProcess:
    """A process that runs users' evaluators. On Linux, it is killed when the thread that made it ends."""

    def __init__(self, memory_mb: int) -> None:
        self.memory_mb = memory_mb
        self.loaded: dict[str, RuleSource] = {}  # by the rule's name
        self._batches = 0
        ours, theirs = socket.socketpair()
        with theirs:
            # A new interpreter, never a fork: the engine's threads may hold any lock.
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-c", _START, str(theirs.fileno()), str(os.getpid()), *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        ours.setblocking(True)
        self._pipe = Connection(ours.detach())
        self._usage = psutil.Process(self._process.pid)
        threading.Thread(target=_log_output, args=[self._process.stdout], name="spanloop-output", daemon=True).start()

    def load(self, sources: list[RuleSource], stopping: threading.Event) -> Inspection:
        """Import and describe the rules' evaluators, which batches can then name."""
        self._send(sources)
        slow = f"the import took more than {IMPORT_SECONDS} s"
        inspection: Inspection = self._receive(IMPORT_SECONDS, slow, stopping)
        self.loaded |= {source.rule.name: source for source in sources}
        return inspection

    def run(self, batch: Batch, timeout_seconds: float, stopping: threading.Event) -> Iterator[BatchProgress]:
        self._batches += 1
        self._send(batch)
        silent = f"the evaluator gave no verdict within {timeout_seconds:g} s"
        while True:
            report: BatchProgress = self._receive(timeout_seconds + GRACE_SECONDS, silent, stopping)
            yield report
            if report.last:
                return

    @property
    def is_too_large(self) -> bool:
        try:
            return bool(self._usage.memory_info().rss > self.memory_mb * 2**20)
        except psutil.Error:  # it has ended
            return False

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

    def _receive(self, seconds: float, silent: str, stopping: threading.Event) -> Any:
        deadline = time.monotonic() + seconds
        while not stopping.is_set():
            try:
                message = self._pipe.recv() if self._pipe.poll(_WATCH_SECONDS) else None
            except (EOFError, OSError):
                raise self._crashed() from None
            if self.is_too_large:
                self.close()
                reason = (
                    f"the evaluator's process passed {self.memory_mb:,} MiB, which [online] evaluator_memory_mb allows"
                )
                raise ProcessLost(reason, may_be_inherited=self._batches > 1 or len(self.loaded) > 1)
            if message is not None:
                return message
            if time.monotonic() > deadline:
                self.close()
                raise ProcessLost(silent)
        self.close()
        raise Stopped

    def _crashed(self) -> ProcessLost:
        self.close()
        code = self._process.returncode
        ending = f"exit code {code}" if code >= 0 else f"signal {-code} ({signal.strsignal(-code)})"
        return ProcessLost(f"the evaluator's process ended with {ending}", may_be_inherited=len(self.loaded) > 1)


def _log_output(output: IO[bytes]) -> None:
    """Log what a process prints until it ends, up to a limit for each minute."""
    left, renewed_at = 0, -60.0
    with output:
        while line := output.readline(_LINE_BYTES if left > 0 else 2**20):
            if time.monotonic() - renewed_at > 60:
                left, renewed_at = OUTPUT_BYTES_A_MINUTE, time.monotonic()
            if left > 0:
                log.info("An evaluator printed: %s", printable(line[:_LINE_BYTES].decode(errors="replace").rstrip()))
                left -= min(len(line), _LINE_BYTES) + 100  # with what the log adds
                if left <= 0:
                    log.warning("Evaluators print too much, so the rest of this minute's output is left out")
