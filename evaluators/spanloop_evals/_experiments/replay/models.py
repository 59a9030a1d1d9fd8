"""Answering one trial's model calls from its case, and finding the tools that a request lets a provider run."""

from __future__ import annotations

import contextlib
import os
import re
import threading
from collections.abc import Iterator
from typing import Any

from spanloop._privacy import recorded
from spanloop_evals._cases import Case, RecordedReply, request_hashes
from spanloop_evals._data import as_list
from spanloop_evals._experiments.replay.options import Models
from spanloop_evals._traces import request_messages

_KEY_VARIABLES = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY")
_HOSTED = re.compile(
    r"web_search|web_fetch|file_search|code_interpreter|code_execution|image_generation|mcp|x_search"
    r"|google_search|url_context"
)


class ModelAnswers:
    """One trial's place in the recorded replies, with an account of the requests that were not as recorded."""

    def __init__(self, case: Case, models: Models) -> None:
        self._unused = list(case.recorded_run.replies) if case.recorded_run else []
        self._last_recorded_turn = {"live": -1, "earlier-turns": len(case.turns) - 1, "recorded": len(case.turns)}[
            models
        ]
        self._lock = threading.Lock()
        self.answered = 0
        self.differences: list[str] = []

    def is_recorded(self, turn: int) -> bool:
        return turn <= self._last_recorded_turn

    def reply(self, turn: int, request: dict[str, Any]) -> RecordedReply | None:
        """Return the turn's reply to the same messages, or else its next one. Return None when there are no more."""
        system_hash, messages_hash = request_hashes(request_messages(recorded(request)))
        with self._lock:
            of_turn = [at for at, reply in enumerate(self._unused) if reply.turn == turn]
            if not of_turn:
                return None
            # Calls that are made side by side do not come in one order.
            same = min(
                of_turn,
                key=lambda at: (
                    self._unused[at].messages_hash != messages_hash,
                    self._unused[at].system_hash != system_hash,
                ),
            )
            reply = self._unused.pop(same if self._unused[same].messages_hash == messages_hash else of_turn[0])
            self.answered += 1
            parts = {
                "system prompt": (reply.system_hash, system_hash),
                "messages": (reply.messages_hash, messages_hash),
            }
            if differing := [name for name, (old, new) in parts.items() if old not in (None, new)]:
                self.differences.append(f"model call {self.answered} differs in its {' and '.join(differing)}")
        return reply


def hosted_tools(request: dict[str, Any]) -> list[str]:
    """Return the names of the tools that a request lets the model's provider run by itself."""
    found = [name for name, key in (("web_search", "web_search_options"), ("mcp", "mcp_servers")) if key in request]
    for tool in as_list(request.get("tools")):
        if isinstance(tool, dict):
            # Gemini names a tool by its one key, in camel case.
            kind = re.sub("(?=[A-Z])", "_", str(tool.get("type") or next(iter(tool), ""))).lower()
            is_hosted_shell = kind == "shell" and str(tool.get("environment")).count("container")
            found += [match[0]] if (match := _HOSTED.match(kind)) else ["shell"] if is_hosted_shell else []
    return found


@contextlib.contextmanager
def without_keys(models: Models) -> Iterator[None]:
    """Let model clients be made with no key while every reply is recorded. They refuse to start without one."""
    lacking = [name for name in _KEY_VARIABLES if models == "recorded" and not os.environ.get(name)]
    os.environ.update(dict.fromkeys(lacking, "not-needed-for-recorded-replies"))
    try:
        yield
    finally:
        for name in lacking:
            os.environ.pop(name, None)
