"""The ways in which a service refuses a request. Each message is written for the person who asked."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class ServiceError(Exception):
    """The base of the refusals. Raise one of its subclasses."""


class NotFound(ServiceError):
    """What the request names does not exist."""


class Gone(ServiceError):
    """What the request names did exist, and a deletion has erased all or part of it."""


class Conflict(ServiceError):
    """The request clashes with what is stored now."""


class Invalid(ServiceError):
    """A value in the request breaks one of the product's rules."""


class TooBroad(ServiceError):
    """The answer would be too large, so the caller must ask for less."""


class Forbidden(ServiceError):
    """The caller is known, and may not do this."""


class ModelFailed(ServiceError):
    """A model that was asked on the caller's behalf gave no usable answer."""


@contextmanager
def as_invalid(prefix: str = "") -> Iterator[None]:
    """Turn a ValueError from parsing the caller's data into `Invalid`, with `prefix` before its message."""
    try:
        yield
    except ValueError as error:
        raise Invalid(f"{prefix}{error}") from None
