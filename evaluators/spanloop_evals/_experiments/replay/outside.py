"""Watching what trials reach outside the process: their HTTP requests, connections and programs.

Model clients send through httpx, so that is where a recorded reply is given. Connections and programs are seen through
Python's audit events, which a driver that is written in C does not raise.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from spanloop import _state
from spanloop._interception.patching import wrap
from spanloop_evals._experiments.replay.trial import TrialReplay

Finder = Callable[[], TrialReplay | None]

_CLIENT_LIBRARIES = ("httpx", "httpx2")
_DEFAULT_PORTS = {"http": 80, "https": 443}


@functools.cache
def watch(current: Finder) -> None:
    """Report to the calling trial from now on. An audit hook cannot be removed, so this is done once."""
    for library in _CLIENT_LIBRARIES:
        wrap(library, "Client.send", functools.partial(_send, current, library))
        wrap(library, "AsyncClient.send", functools.partial(_send_async, current, library))
    sys.addaudithook(functools.partial(_on_event, current))


def _send(current: Finder, library: str, send: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    response = _response(current, library, args[0] if args else kwargs["request"])
    return send(*args, **kwargs) if response is None else response


async def _send_async(current: Finder, library: str, send: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    response = _response(current, library, args[0] if args else kwargs["request"])
    return await send(*args, **kwargs) if response is None else response


def _response(current: Finder, library: str, request: Any) -> Any:
    if not _state.replaying or (trial := current()) is None:
        return None
    httpx, url = sys.modules[library], request.url
    is_json = request.method == "POST" and "json" in request.headers.get("content-type", "")
    try:
        reply = trial.reply_to(url.path, request.content) if is_json else None
    except httpx.RequestNotRead:  # an upload that streams
        reply = None
    if reply is None:
        trial.note_contact(host=f"{url.host}:{url.port or _DEFAULT_PORTS.get(url.scheme)}")  # the connection may be old
        return None
    return httpx.Response(
        reply.status, headers={"content-type": reply.content_type}, content=reply.body, request=request
    )


def _on_event(current: Finder, event: str, details: tuple[Any, ...]) -> None:
    if not _state.replaying or not event.startswith(("socket.", "subprocess.", "os.system", "os.exec")):
        return
    if (trial := current()) is None:
        return
    if event == "socket.getaddrinfo" and details[0]:
        trial.note_contact(host=f"{os.fsdecode(details[0])}:{details[1]}")
    elif event in ("socket.connect", "socket.sendto"):
        address = details[1]
        if isinstance(address, str | bytes):
            trial.note_contact(host=os.fsdecode(address))
        elif isinstance(address, tuple) and len(address) > 1 and not trial.knows_port(address[1]):  # by its name
            trial.note_contact(host=f"{address[0]}:{address[1]}")
    elif event in ("subprocess.Popen", "os.exec", "os.system"):
        command = details[0]
        if event == "subprocess.Popen" and list(details[1]) == ["uname", "-p"]:
            return  # Python's `platform` module asks this, for the headers of model clients
        if event == "subprocess.Popen" and list(details[1][:2]) == ["/bin/sh", "-c"]:
            command = details[1][2]
        words = [word for word in os.fsdecode(command).split() if "=" not in word]  # a variable may hold a secret
        trial.note_contact(program=os.path.basename(words[0]) if words else None)
