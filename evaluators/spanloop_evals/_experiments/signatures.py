"""From JSON values back to what a function's annotations ask for."""

from __future__ import annotations

import collections.abc as abc
import contextlib
import functools
import inspect
import json
import types
from collections.abc import Callable
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from spanloop_evals._data import first_problem
from spanloop_evals._traces import question_of, turn_of

_STREAMS = (abc.Iterator, abc.Iterable, abc.Generator, abc.AsyncIterator, abc.AsyncIterable, abc.AsyncGenerator)
_JSON_TYPES = (Any, object, None, type(None), str, int, float, bool, list, dict)


class Signature:
    """What is worked out once about a task or a tool."""

    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            self._signature = inspect.signature(function)
        except ValueError:  # some built-ins have none
            self._signature = inspect.signature(lambda *args, **kwargs: None)
        self.parameters = self._signature.parameters
        self.namespace: dict[str, Any] = getattr(definition_of(function), "__globals__", {})
        self._types = {name: _Type(self._resolved(part.annotation)) for name, part in self.parameters.items()}
        returns = self._resolved(self._signature.return_annotation)
        if get_origin(returns) in (abc.Awaitable, abc.Coroutine) and get_args(returns):
            returns = get_args(returns)[-1]
        if get_origin(returns) in _STREAMS:  # recorded as the list of its items
            returns = types.GenericAlias(list, get_args(returns)[:1] or (Any,))
        self.returns = returns
        self._returns = _Type(returns)

    def _resolved(self, annotation: Any) -> Any:
        if annotation is inspect.Parameter.empty:
            return Any
        # One at a time, so that a name imported only for type checking does not cost the others their types.
        holder: Any = types.SimpleNamespace(__annotations__={"it": annotation})
        try:
            return get_type_hints(holder, self.namespace)["it"]
        except Exception:
            return Any

    def result(self, value: Any) -> Any:
        return value if self._returns.plain else self._returns.restore(value)

    def arguments(self, given: Any, extra: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Turn a case's input into arguments, or raise a ValueError that says why not.

        An object becomes keyword arguments, and anything else one positional.
        """
        given = json.loads(json.dumps(given))  # a copy, since a task may change it
        if self._takes_only_the_question(given, extra):
            given = question_of(given)
        args, kwargs = ([], given) if isinstance(given, dict) else ([given], {})
        parts = [part for name, part in self.parameters.items() if name not in extra]
        if args and parts and parts[0].kind in (parts[0].POSITIONAL_OR_KEYWORD, parts[0].KEYWORD_ONLY):
            kwargs[parts[0].name] = args.pop()
        for name in kwargs.keys() & self._types.keys():
            kind = self._types[name]
            try:
                many = self.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
                kwargs[name] = [kind.restore(item) for item in kwargs[name]] if many else kind.restore(kwargs[name])
            except ValueError as error:
                raise ValueError(f"the input's {name} does not fit its annotation: {error}") from None
        kwargs |= extra
        self._move_to_positions(args, kwargs)
        try:
            self._signature.bind(*args, **kwargs)
        except TypeError as error:
            has = f"has {', '.join(given) or 'no keys'}" if isinstance(given, dict) else "is one value"
            takes = ", ".join(self.parameters) or "nothing"
            raise ValueError(f"the input {has}, but the task takes {takes} ({error})") from None
        return tuple(args), kwargs

    def _takes_only_the_question(self, given: Any, extra: dict[str, Any]) -> bool:
        """Tell whether the task takes one value, where a framework recorded its input as a state with one message."""
        parts = [part for name, part in self.parameters.items() if name not in extra]
        if not isinstance(given, dict) or not parts or any(p.name in given or p.kind is p.VAR_KEYWORD for p in parts):
            return False
        turn = turn_of(given)
        return turn is not None and not turn.other_arguments and all(each.role == "system" for each in turn.earlier)

    def _move_to_positions(self, args: list[Any], kwargs: dict[str, Any]) -> None:
        """Make positional the arguments that cannot be passed by name. A span records them all by name."""
        parts = list(self.parameters.values())
        rest = any(part.kind is part.VAR_POSITIONAL and part.name in kwargs for part in parts)
        for part in parts:
            if part.name not in kwargs:
                return
            if part.kind is part.VAR_POSITIONAL:
                args += kwargs.pop(part.name)
            elif part.kind is part.POSITIONAL_ONLY or (rest and part.kind is part.POSITIONAL_OR_KEYWORD):
                args.append(kwargs.pop(part.name))


class _Type:
    def __init__(self, hint: Any) -> None:
        self._hint = hint
        self.plain = _is_plain(hint)

    @functools.cached_property
    def _adapter(self) -> TypeAdapter[Any] | None:
        try:
            return TypeAdapter(self._hint)
        except PydanticUserError:  # a class that declares no fields was recorded as a placeholder anyway
            return None

    def restore(self, value: Any) -> Any:
        # Where JSON already has the type, only text is converted: a spreadsheet's "7" for an int.
        as_it_is = value is None or self._hint in (Any, str) or (self.plain and not isinstance(value, str))
        if as_it_is or self._adapter is None:
            return value
        try:
            with contextlib.suppress(PydanticUserError):
                return self._adapter.validate_json(json.dumps(value), by_name=True)
        except ValidationError as error:
            if not self.plain:
                raise ValueError(first_problem(error)) from None
        return value


def _is_plain(hint: Any) -> bool:
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (dict, abc.Mapping) and parts and parts[0] not in (str, Any):
        return False  # JSON made its keys text
    if origin in (list, dict, abc.Mapping, abc.Sequence, Union, types.UnionType):
        return all(map(_is_plain, parts))
    return origin is Literal or hint in _JSON_TYPES


def definition_of(function: Any) -> Any:
    """Return the function that a decorator, a partial, a bound method or a callable object stands for."""
    while isinstance(function := inspect.unwrap(function), functools.partial):
        function = function.func
    if inspect.ismethod(function):
        return definition_of(function.__func__)
    is_object = not inspect.isroutine(function) and not inspect.isclass(function)
    return inspect.unwrap(type(function).__call__) if is_object else function
