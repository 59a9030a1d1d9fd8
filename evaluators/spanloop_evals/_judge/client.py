"""The one way that judges reach a model: a deadline, retries, and a fallback from structured output."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import json
import os
import random
import re
import time
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any

from spanloop_evals._evaluation import EvaluatorError, call
from spanloop_evals._judge.rubric import Rubric
from spanloop_evals._traces import output_with_reasoning

if TYPE_CHECKING:
    import ssl

    import openai

_FIRST_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 8
_MAX_PAUSE_SECONDS = 600  # one wild Retry-After must not silence a judge for days

_ABOUT_LENGTH = re.compile(r"context.{0,12}(length|size|window)|(prompt|input) is too long", re.IGNORECASE)
_ABOUT_FORMAT = re.compile(r"response.format|json.(schema|object|mode)|structured.output|grammar", re.IGNORECASE)
_ABOUT_MODEL = re.compile(
    r"(unknown|invalid|no such|not a valid) model|model\b.{0,80}(not.found|not exist)|model_not_found", re.IGNORECASE
)
_ABOUT_ACCOUNT = re.compile(r"insufficient_quota|api.key|credit balance", re.IGNORECASE)


class PromptTooLongError(EvaluatorError):
    """The model's context cannot hold the prompt."""


class _RefusedRequestError(EvaluatorError):
    """The endpoint would not take the request as it was; it may take a plainer one."""


@dataclass(frozen=True, slots=True)
class Completion:
    text: str
    finish_reason: str | None
    model: str
    input_tokens: int | None
    output_tokens: int | None
    cached_input_tokens: int | None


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

    async def start(self) -> float:
        """Load the client library, which takes seconds once, and return the deadline for one judgement."""
        if not _load.cache_info().currsize:
            await call(_load)
        return time.monotonic() + self._rubric.timeout_seconds

    async def complete(self, messages: list[dict[str, str]], deadline: float) -> Completion:
        formats = self._formats
        while True:
            try:
                completion = await self._with_retries({"messages": messages, **formats[0]}, deadline)
            except _RefusedRequestError:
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
        options: dict[str, Any] = {"base_url": rubric.base_url} if rubric.base_url else {}
        async with openai.AsyncOpenAI(api_key=key, http_client=http, max_retries=0, timeout=None, **options) as client:
            try:
                reply = await client.chat.completions.with_raw_response.create(
                    model=rubric.model, extra_body=rubric.parameters, **request
                )
            except openai.APIStatusError as error:
                raise self._classify(error, key) from None
            except openai.APIConnectionError as error:
                cause = _without(key, repr(error.__cause__))
                message = f"cannot reach the model at {client.base_url.netloc.decode()}: {cause}"
                raise EvaluatorError(message, fault="transient") from None
        return _completion(_without(key, reply.text), rubric.model)

    def _key(self) -> str:
        variable = self._rubric.api_key_env or "OPENAI_API_KEY"
        key = (self._api_key or os.environ.get(variable, "")).strip()
        if not (key.isascii() and key.isprintable()):
            raise EvaluatorError("the judge's key has characters that a header cannot carry", fault="blocked")
        own_server = self._rubric.base_url or os.environ.get("OPENAI_BASE_URL")
        if not key and (self._rubric.api_key_env or not own_server):
            raise EvaluatorError(f"the judge has no key: set the environment variable {variable}", fault="blocked")
        return key or "none"  # a local server needs no key, but the library wants one

    def _classify(self, error: openai.APIStatusError, key: str) -> EvaluatorError:
        status, body = error.status_code, _without(key, error.response.text)[:2000]
        said = error.body.get("message") if isinstance(error.body, dict) else None
        message = f"the model's endpoint answered {status}: {_without(key, str(said or body))[:500]}"
        details = {"reply": body}
        if status == 429 and "insufficient_quota" in body:
            return EvaluatorError(message, details=details, fault="blocked")
        if status != 429 and (status == 413 or _ABOUT_LENGTH.search(body)):
            return PromptTooLongError(message, details=details)
        if status != 429 and _ABOUT_FORMAT.search(body):
            return _RefusedRequestError(message, details=details)
        if status in (408, 409, 429) or status >= 500:
            self._paused_until = max(self._paused_until, time.monotonic() + _retry_after(error.response.headers))
            return EvaluatorError(message, details=details, fault="transient")
        ours = any(re.search(rf"\b{re.escape(name)}\b", message) for name in self._rubric.parameters)
        if status not in (400, 422) or ours or _ABOUT_MODEL.search(body) or _ABOUT_ACCOUNT.search(body):
            return EvaluatorError(message, details=details, fault="blocked")
        return _RefusedRequestError(message, details=details)  # some servers do not say what they dislike


@functools.cache
def _load() -> ssl.SSLContext:
    """Import the client library, and return the TLS context that all connections share.

    Reading the certificates is most of what a new connection pool costs.
    """
    import httpx
    import openai.resources.chat  # noqa: F401

    return httpx.create_ssl_context()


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
        return Completion(content, choice.get("finish_reason"), model, sent, received, cached)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        message = "the endpoint's answer is not a chat completion; check base_url"
        raise EvaluatorError(message, details={"reply": body[:2000]}) from None


def _without(key: str, text: str) -> str:
    """Take the key out of a text, since some servers repeat one that they refuse.

    A very short key is a placeholder, and may be an ordinary word.
    """
    return text.replace(key, "[REDACTED]") if len(key) >= 12 else text
