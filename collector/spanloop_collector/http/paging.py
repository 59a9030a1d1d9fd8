"""Lists: a limit, an opaque cursor, and one shape of answer."""

from __future__ import annotations

import base64
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Generic, TypeVar

import orjson
from fastapi import HTTPException
from pydantic import BaseModel, Field, TypeAdapter

T = TypeVar("T")

Limit = Annotated[int, Field(ge=1, le=1000)]
DEFAULT_LIMIT = 50

# The usual shapes of a position.
BY_NAME = TypeAdapter(str)
BY_TIME = TypeAdapter(tuple[Annotated[int, Field(ge=0, lt=2**63)], str])  # with an id, to break ties


class Page(BaseModel, Generic[T]):
    items: list[T]
    next_cursor: str | None = None


def page(found: Sequence[T], limit: int, position: Callable[[T], Any]) -> dict[str, Any]:
    """Return the first `limit` items, with a cursor if there are more. So ask the store for one more than `limit`.

    `position` gives the JSON value that the next page starts after.
    """
    return {"items": found[:limit], "next_cursor": cursor_after(position(found[limit - 1])) if found[limit:] else None}


def cursor_after(position: Any) -> str:
    return base64.urlsafe_b64encode(orjson.dumps(position)).decode().rstrip("=")


def position(cursor: str | None, shape: TypeAdapter[T]) -> T | None:
    """Return the position that a cursor holds, or None for the first page."""
    if not cursor:
        return None
    try:
        return shape.validate_json(base64.urlsafe_b64decode(cursor + "=="))
    except ValueError:
        raise HTTPException(400, "the cursor is not one that this list gave out") from None
