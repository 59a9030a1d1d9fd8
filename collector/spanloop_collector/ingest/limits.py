"""The limits on an OTLP request, and the errors that refuse one."""

from __future__ import annotations

from typing import Literal

Signal = Literal["spans", "logs"]

MAX_BODY_BYTES = 64 * 2**20  # also after inflating; the size that the OTLP specification recommends
MAX_SPANS = 200_000  # in one request
MAX_DEPTH = 30  # of an attribute's value; protobuf itself stops at 100 messages, three to a level
MAX_PENDING_BYTES = 96 * 2**20  # of requests received and not yet stored


class Refusal(Exception):
    status: int


class BadRequest(Refusal):
    status = 400


class TooDeep(BadRequest):
    def __init__(self) -> None:
        super().__init__(f"a value is nested more than {MAX_DEPTH} levels deep")


class TooLarge(Refusal):
    status = 413


class BodyTooLarge(TooLarge):
    def __init__(self) -> None:
        super().__init__(f"the body is larger than {MAX_BODY_BYTES // 2**20} MiB")


class Unsupported(Refusal):
    status = 415


class Unavailable(Refusal):
    """The sender should try again: the store is down or behind."""

    status = 503
