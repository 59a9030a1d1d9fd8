"""Runs `spanloop` commands in forks of an interpreter that has already imported them.

Starting Python and importing takes most of a command's time. A fork skips both, and is still a process of its own.
That matters: commands import users' modules, set OpenTelemetry's global provider, arm an exit timer and open the
embedded engine, none of which can be undone in the process of the tests.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress

_PRELOADED = (
    "spanloop_collector.app",
    "spanloop_collector.server",
    "spanloop_collector.worker",
    "spanloop_evals.checks",
    "spanloop_evals.judges",
    "genai_prices.data",
    "scipy.stats",
)


class Fork:
    """A running command, with the part of Popen's interface that tests use. It leads a process group of its own."""

    def __init__(self, arguments, stdin, stdout, stderr, cwd=None, env=None):
        self.args, self.returncode = ["spanloop", *arguments], None
        self._channel, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(_server(), [b"."], [file.fileno() for file in (theirs, stdin, stdout, stderr)])
        order = {"argv": self.args, "cwd": os.path.abspath(cwd or "."), "env": dict(os.environ if env is None else env)}
        self._channel.sendall(json.dumps(order, default=os.fspath).encode())
        self._channel.shutdown(socket.SHUT_WR)
        self.pid = self._receive_number()

    def _receive_number(self):
        return int(self._channel.recv(12, socket.MSG_WAITALL))

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._channel], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._channel:
                self.returncode = self._receive_number()
        return self.returncode

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """Kill the command, with whatever it started."""
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self.wait()


@functools.cache
def _server():
    """Return the socket of the interpreter to fork. That interpreter ends when the socket closes."""
    ours, theirs = socket.socketpair()
    env = {name: value for name, value in os.environ.items() if name != "COLUMNS"}  # rich would keep it at import
    with theirs:
        process = subprocess.Popen([sys.executable, __file__], stdin=theirs, stdout=subprocess.DEVNULL, env=env)
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


def _serve():
    """Fork for each request. Return the command's order in the process that is to run it."""
    del sys.path[0]  # this folder
    for module in _PRELOADED:
        importlib.import_module(module)
    gc.freeze()  # or each fork's collections would copy the whole heap
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(0)) as requests:
        while descriptors := socket.recv_fds(requests, 1, 4)[1]:
            if os.fork() == 0:
                return _supervise(*descriptors)
            for descriptor in descriptors:
                os.close(descriptor)
    os._exit(0)


def _supervise(channel_descriptor, *streams):
    """Fork once more, so that a parent can wait for the command and report how it ended."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with socket.socket(fileno=channel_descriptor) as channel, channel.makefile("rb") as incoming:
        order = json.load(incoming)
        if pid := os.fork():
            with suppress(OSError):  # the tests have gone
                channel.sendall(b"%12d" % pid)
                channel.sendall(b"%12d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)
    os.setsid()
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    return order


def _run(argv, cwd, env):
    from spanloop_collector.launch import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = argv
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits it ignored
    main()


if __name__ == "__main__":
    _run(**_serve())
