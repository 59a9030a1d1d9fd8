"""What an agent is told of a write that replay captured and did not run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, get_origin

from spanloop_evals._cases import RecordedCall

_DONE = "ok"
_BY_TYPE: dict[Any, Any] = {type(None): None, None: None, bool: True, int: 1, float: 1.0, str: _DONE}


def stand_ins(arguments: Any, returns: Any, example: RecordedCall | None) -> Iterator[Any]:
    """Yield JSON results that say that the write was made, the best first. `returns` is the tool's annotation.

    A recorded call of the same tool gives the shape, since the agent's code may read fields of the result. Its texts
    are replaced, because they are about another order or another customer.
    """
    named = arguments if isinstance(arguments, dict) else {}
    if example is not None and not isinstance(example.result, str):
        yield _blank(example.result, named)
        if isinstance(example.result, dict):  # for a type whose fields take only certain texts, such as dates
            yield example.result | {name: value for name, value in named.items() if name in example.result}
    if isinstance(returns, type | None) and returns in _BY_TYPE:
        yield _BY_TYPE[returns]
    elif (get_origin(returns) or returns) in (list, tuple):
        yield []
    elif example is not None and isinstance(example.result, str):
        yield _DONE
    yield {"status": _DONE, **named}


def _blank(value: Any, arguments: dict[str, Any], name: str = "") -> Any:
    if name in arguments:
        return arguments[name]
    if isinstance(value, dict):
        return {key: _blank(each, arguments, key) for key, each in value.items()}
    if isinstance(value, str):
        return value if name in ("status", "state", "result") else "stand-in"
    return [] if isinstance(value, list) else value
