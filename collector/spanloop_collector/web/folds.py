"""What a page has folded away is sent only when it is unfolded, once there is more than a little of it.

A long agent's model call holds hundreds of kilobytes, of which a reader sees a screenful. A fold that is left out gets
a link to the same page with `fold=KEY`, which answers with that fold alone. The key is a hash of what the fold holds.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from fastapi import Request
from markupsafe import Markup

from spanloop_evals._data import text_of

INLINE_CHARACTERS = 40_000  # of folded content in one page

_LINK_CHARACTERS = 300  # a shorter fold takes no more room than its link


@dataclass(slots=True)
class Folds:
    request: Request
    left: float
    wanted: str | None
    found: str | None = None


_current: ContextVar[Folds] = ContextVar("folds")


@contextmanager
def folding(request: Request) -> Iterator[Folds]:
    """Keep account of the folds of one page while it is rendered. The answer to a form cannot be asked for again."""
    left = INLINE_CHARACTERS if request.method == "GET" else float("inf")
    token = _current.set(folds := Folds(request, left, request.query_params.get("fold")))
    try:
        yield folds
    finally:
        _current.reset(token)


def folded(content: Any, caller: Callable[[], str]) -> str:
    """Render the body of a `{% call folded(content) %}` block, or a link to it."""
    folds, text = _current.get(), text_of(content)
    if len(text) <= max(folds.left, _LINK_CHARACTERS):
        folds.left -= len(text)
        return caller()
    key = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
    if key == folds.wanted and folds.found is None:
        left, folds.left = folds.left, float("inf")
        folds.found, folds.left = caller(), left
    url = folds.request.url.include_query_params(fold=key)
    return Markup('<a href="{}?{}" data-fold>Show it</a>').format(url.path, url.query)
