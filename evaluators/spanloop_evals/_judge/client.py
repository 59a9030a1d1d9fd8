"""The one way that judges reach a model: a deadline, retries, and a fallback from structured output."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import json
import os
import random
import time
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

from spanloop_evals._data import parse
from spanloop_evals._evaluation import EvaluatorError, call
from spanloop_evals._judge.failures import PromptTooLongError, RefusedRequestError, failure_of, holds_error
from spanloop_evals._judge.rubric import Rubric
from spanloop_evals._traces import output_with_reasoning

if TYPE_CHECKING:
    import ssl

_FIRST_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 8
_MAX_PAUSE_SECONDS = 600  # one wild Retry-After must not silence a judge for days

_SMALLEST_WINDOW = 2040  # tokens
_PADDING = " 0 ." * 32  # at least 32 tokens for any model, and nothing to judge
_SAME_COUNT = 16


@dataclass(frozen=True, slots=True)
class Completion:
    text: str
    finish_reason: str | None
    model: str
    input_tokens: int | None
    output_tokens: int | None
    cached_input_tokens: int | None
    refused: bool = False  # the text is then the model's refusal


class ModelClient:
    """A judge's way to its model. It keeps no connection or lock between calls, so any thread or loop may use it."""

    def __init__(self, rubric: Rubric, schema: dict[str, Any], api_key: str | None) -> None:
        self._rubric = rubric
        self._api_key = api_key
        self._formats: list[dict[str, Any]] = [  # from the first that this endpoint is known to take
            {
                "response_format": {
                    "type": "json_schema",
                    "json_schema": {"name": "judgement", "strict": True, "schema": schema},
                }
            },
            {"response_format": {"type": "json_object"}},
            {},
        ]
        self._paused_until = 0.0  # a Retry-After holds for the calls that follow, too
        self._known_to_fit = 0  # tokens

    async def start(self) -> float:
        """Load the client library, which takes seconds once, and return the deadline for one judgement."""
        if not _load.cache_info().currsize:
            await call(_load)
        return time.monotonic() + self._rubric.timeout_seconds

    async def complete(
        self, messages: list[dict[str, str]], deadline: float, paid: list[Completion] | None = None
    ) -> Completion:
        """Return the model's reply to the whole of the messages. Each reply that it took is added to `paid`.

        Ollama cuts a prompt that is too long, rubric and all, and answers as if it had not. Only its count of tokens
        shows that. So where the count is suspicious, a longer prompt is sent: it must be counted as longer.
        """
        paid = [] if paid is None else paid
        paid.append(completion := await self._in_any_format(messages, deadline))
        counted = completion.input_tokens or 0
        if counted > self._known_to_fit and _may_be_cut(counted, messages):
            longer = [*messages[:-1], messages[-1] | {"content": messages[-1]["content"] + _PADDING}]
            paid.append(await self._in_any_format(longer, deadline))
            if abs((paid[-1].input_tokens or 0) - counted) < _SAME_COUNT:
                raise PromptTooLongError(f"the model's server cut the prompt to {counted:,} tokens; raise its context")
            self._known_to_fit = counted
        return completion

    async def _in_any_format(self, messages: list[dict[str, str]], deadline: float) -> Completion:
        formats = self._formats
        while True:
            try:
                completion = await self._with_retries({"messages": messages, **formats[0]}, deadline)
            except RefusedRequestError:
                if not (formats := formats[1:]):
                    raise
            else:
                self._formats = formats
                return completion

    async def _with_retries(self, request: dict[str, Any], deadline: float) -> Completion:
        failure = EvaluatorError("the model's endpoint has asked for a pause, with Retry-After", fault="transient")
        backoff = 0.0
        for attempt in range(self._rubric.max_retries + 1):
            pause = self._paused_until - time.monotonic()
            if time.monotonic() + (wait := max(backoff, pause)) >= deadline and wait > 0:
                break
            await asyncio.sleep(wait)
            try:
                # The library's own timeout is for each read, which a server that drips bytes never exceeds.
                return await asyncio.wait_for(self._send(request), deadline - time.monotonic())
            except asyncio.TimeoutError:
                message = f"the model gave no answer within {self._rubric.timeout_seconds:g} s"
                raise EvaluatorError(message, fault="transient") from None
            except EvaluatorError as error:
                if error.fault != "transient":
                    raise
                failure = error
            backoff = min(_FIRST_BACKOFF_SECONDS * 2**attempt, _MAX_BACKOFF_SECONDS) * random.SystemRandom().uniform(
                0.5, 1
            )
        if (pause := self._paused_until - time.monotonic()) > 0:
            failure.details["retry_after_seconds"] = round(pause, 3)
        raise failure

    async def _send(self, request: dict[str, Any]) -> Completion:
        import openai

        rubric, key = self._rubric, self._key()
        http = openai.DefaultAsyncHttpxClient(verify=_load())
        # The library would put its path after a query, such as Azure's ?api-version=.
        address, _, query = (rubric.base_url or os.environ.get("OPENAI_BASE_URL", "")).partition("?")
        options: dict[str, Any] = {"base_url": address or None, "default_query": dict(parse_qsl(query))}
        async with openai.AsyncOpenAI(api_key=key, http_client=http, max_retries=0, timeout=None, **options) as client:
            try:
                raw = await client.chat.completions.with_raw_response.create(
                    model=rubric.model, extra_body=rubric.parameters, **request
                )
                response = raw.http_response
            except openai.APIStatusError as error:
                response = error.response
            except openai.APIConnectionError as error:
                cause = _without(key, repr(error.__cause__))
                message = f"cannot reach the model at {client.base_url.netloc.decode()}: {cause}"
                raise EvaluatorError(message, fault="transient") from None
        body = _without(key, response.text)
        if response.is_success and not holds_error(parse(body)):
            return _completion(body, rubric.model)
        failure = failure_of(response.status_code, body, rubric.parameters)
        if failure.fault == "transient":
            self._paused_until = max(self._paused_until, time.monotonic() + _retry_after(response.headers))
        raise failure

    def _key(self) -> str:
        variable = self._rubric.api_key_env or "OPENAI_API_KEY"
        key = (self._api_key or os.environ.get(variable, "")).strip()
        if not (key.isascii() and key.isprintable()):
            raise EvaluatorError("the judge's key has characters that a header cannot carry", fault="blocked")
        own_server = self._rubric.base_url or os.environ.get("OPENAI_BASE_URL")
        if not key and (self._rubric.api_key_env or not own_server):
            raise EvaluatorError(f"the judge has no key: set the environment variable {variable}", fault="blocked")
        return key or "none"  # a local server needs no key, but the library wants one


def _may_be_cut(tokens: int, messages: list[dict[str, str]]) -> bool:
    """Tell whether a prompt's count is the size of a context window, or too small for so much text."""
    size = sum(len(message["content"].encode(errors="replace")) for message in messages)
    is_round = min(tokens % 512, -tokens % 512) <= 8 or (min(tokens % 1000, -tokens % 1000) <= 2 and size > 2 * tokens)
    return _SMALLEST_WINDOW <= tokens < size and (is_round or size > 6 * tokens)


@functools.cache
def _load() -> ssl.SSLContext:
    """Import the client library, and return the TLS context that all connections share.

    It is the one that the library would make for each, which trusts the system's authorities. Reading their
    certificates is most of what a new connection pool costs.
    """
    import httpx2
    import openai.resources.chat  # noqa: F401

    return httpx2.create_ssl_context()


def _retry_after(headers: Any) -> float:
    text, seconds = headers.get("retry-after", ""), 0.0
    with contextlib.suppress(ValueError, OverflowError):
        seconds = float(text) if text[:1].isdigit() else parsedate_to_datetime(text).timestamp() - time.time()
    with contextlib.suppress(ValueError):
        seconds = float(headers.get("retry-after-ms", "")) / 1000  # OpenAI's finer one
    return min(seconds, _MAX_PAUSE_SECONDS) if seconds > 0 else 0.0


def _completion(body: str, model: str) -> Completion:
    try:
        whole = json.loads(body)
        choice, usage = whole["choices"][0], whole.get("usage") or {}
        content = choice["message"].get("content") or choice["message"].get("refusal") or ""
        if not isinstance(content, str):  # a list of parts, with the thinking apart
            content = "".join(part["text"] for part in content if part["type"] == "text")
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        sent, received, total, cached = (
            n if type(n) is int and n >= 0 else None
            for n in (usage.get("prompt_tokens"), usage.get("completion_tokens"), usage.get("total_tokens"), cached)
        )
        model = str(whole.get("model") or model)
        if sent is not None and received is not None:
            received = output_with_reasoning(model, sent, received, total)
        finish_reason = choice.get("finish_reason")
        refused = finish_reason == "refusal" or content == choice["message"].get("refusal") != ""
        return Completion(content, finish_reason, model, sent, received, cached, refused)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        message = "the endpoint's answer is not a chat completion; check base_url"
        raise EvaluatorError(message, details={"reply": body[:2000]}) from None


def _without(key: str, text: str) -> str:
    """Take the key out of a text, since some servers repeat one that they refuse.

    A very short key is a placeholder, and may be an ordinary word.
    """
    return text.replace(key, "[REDACTED]") if len(key) >= 12 else text
