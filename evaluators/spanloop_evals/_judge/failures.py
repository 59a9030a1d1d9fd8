"""What an error from a model's endpoint means. Its code decides first, then its status, and its wording last."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any, Literal

from spanloop_evals._data import as_dict, dig, parse, text_of
from spanloop_evals._evaluation import EvaluatorError

Cause = Literal["too_long", "filtered", "blocked", "transient", "refused"]

_BY_CODE: dict[Cause, tuple[str, ...]] = {
    "too_long": (
        "context_length_exceeded",  # OpenAI
        "string_above_max_length",
        "exceed_context_size_error",  # llama.cpp
        "request_too_large",  # Anthropic
    ),
    "filtered": ("content_filter", "content_policy_violation", "responsibleaipolicyviolation"),
    "blocked": (
        "insufficient_quota",  # OpenAI, with the status of a rate limit
        "billing_hard_limit_reached",
        "invalid_api_key",
        "model_not_found",
        "billing_error",  # Anthropic
        "authentication_error",
        "permission_error",
        "budget_exceeded",  # LiteLLM
    ),
}
# An error inside a 200 has no status of its own, so these codes stand for one.
_STATUS_OF_CODE = {
    "rate_limit_exceeded": 429,
    "rate_limit_error": 429,
    "resource_exhausted": 429,
    "server_error": 500,
    "api_error": 500,
    "overloaded_error": 503,
    "unavailable": 503,
}

_ABOUT_LENGTH = re.compile(
    r"context.{0,12}(length|size|window)|(prompt|input) is too long|maximum model length|max_model_len"
    r"|exceeds the maximum number of tokens|reduce the length of the (messages|prompt)|too many (input )?tokens",
    re.IGNORECASE,
)
_ABOUT_FILTER = re.compile(r"content.{0,12}(filter|policy)|\bflagged\b", re.IGNORECASE)
_ABOUT_FORMAT = re.compile(r"response.format|json.(schema|object|mode)|structured.output|grammar", re.IGNORECASE)
_ABOUT_MODEL = re.compile(
    r"(unknown|invalid|no such|not a valid) model|model\b.{0,80}(not.found|not exist)", re.IGNORECASE
)
_ABOUT_ACCOUNT = re.compile(r"api.key|credit balance|usage limit|spend(ing)? (limit|cap)|\bbilling\b", re.IGNORECASE)


class PromptTooLongError(EvaluatorError):
    """The model's context cannot hold the prompt."""


class RefusedRequestError(EvaluatorError):
    """The endpoint would not take the request as it was; it may take a plainer one."""


def holds_error(answer: Any) -> bool:
    """Tell whether the body of a 200 is an error, which is how gateways report a provider's."""
    return bool(dig(answer, "choices", 0, "error") or (dig(answer, "error") and not dig(answer, "choices")))


def failure_of(status: int, body: str, parameters: Collection[str]) -> EvaluatorError:
    """Return the error that an endpoint's answer stands for. `parameters` are those that the user added."""
    error = _error_in(parse(body))
    said = text_of(error.get("message") or body)[:2000]
    named = (error.get("code"), error.get("type"), error.get("status"), dig(error, "innererror", "code"))
    codes = [str(code).lower() for code in named if code is not None]
    if status < 400:
        given = (int(code) if re.fullmatch(r"[45][0-9][0-9]", code) else _STATUS_OF_CODE.get(code) for code in codes)
        status = next(filter(None, given), 400)
    cause = next((cause for cause, known in _BY_CODE.items() if set(known) & set(codes)), None)
    cause = cause or _cause(status, f"{said} {error.get('param') or ''}", parameters)

    message, details = f"the model's endpoint answered {status}: {said[:500]}", {"reply": body[:2000]}
    if cause == "too_long":
        return PromptTooLongError(message, details=details)
    if cause == "refused":
        return RefusedRequestError(message, details=details)
    if cause == "filtered":
        return EvaluatorError(f"a content filter would not let the judge see this; {message}", details=details)
    return EvaluatorError(message, details=details, fault=cause)


def _error_in(answer: Any) -> dict[str, Any]:
    answer = dig(answer, 0) or answer  # Gemini wraps it in a list
    error = dig(answer, "choices", 0, "error") or dig(answer, "error") or answer
    return {"message": error} if isinstance(error, str) else as_dict(error)


def _cause(status: int, said: str, parameters: Collection[str]) -> Cause:
    if status == 413 or (status == 429 and said.startswith("Request too large")):
        return "too_long"  # OpenAI's 429 is for one request that is over the limit of a whole minute
    if status in (408, 409, 429) or status > 500:
        return "transient"
    if status in (400, 403) and _ABOUT_FILTER.search(said):
        return "filtered"
    if status not in (400, 422, 500):
        return "blocked"
    # These three are given for any reason, by local servers above all, so only the wording tells.
    if _ABOUT_LENGTH.search(said):
        return "too_long"
    if _ABOUT_FORMAT.search(said):
        return "refused"
    if status == 500:
        return "transient"
    about_ours = any(re.search(rf"\b{re.escape(name)}\b", said) for name in parameters)
    if about_ours or _ABOUT_MODEL.search(said) or _ABOUT_ACCOUNT.search(said):
        return "blocked"
    return "refused"  # some servers do not say what they dislike
