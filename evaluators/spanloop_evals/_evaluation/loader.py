"""Finding what a `module:attribute` name stands for."""

from __future__ import annotations

import difflib
import importlib
import os
import sys
from pathlib import Path
from typing import Any

from spanloop_evals._evaluation.definition import Evaluator, evaluator

_BUILT_IN = ("checks", "judges")


class LoadError(ValueError):
    """A name that leads nowhere, or to the wrong kind of thing."""


class MissingAttributeError(LoadError):
    """The module was imported, but has nothing of that name."""


def load(spec: str, directory: str | os.PathLike[str] = ".") -> Any:
    """Return the object named by `module:attribute`, `path/file.py:attribute`, `checks.NAME` or `judges.NAME`.

    `directory` goes first on the import path and stays there, since the module may import its neighbours later.
    """
    module_name, colon, attribute = spec.strip().rpartition(":")
    if not colon:
        family, _, attribute = attribute.removeprefix("spanloop_evals.").partition(".")
        module_name = f"spanloop_evals.{family}" if family in _BUILT_IN else ""
    if not module_name or not attribute:
        raise LoadError(f"{spec!r} must be module:attribute, or a built-in such as checks.valid_json")
    found = _import(module_name, Path(directory).resolve(), spec)
    for name in attribute.split("."):
        try:
            found = getattr(found, name)
        except AttributeError:
            close = difflib.get_close_matches(name, dir(found), n=1)
            advice = f"; did you mean {close[0]!r}?" if close else ""
            raise MissingAttributeError(f"cannot load {spec}: {module_name} has no {name!r}{advice}") from None
    return found


def _import(name: str, directory: Path, spec: str) -> Any:
    if name.endswith(".py"):
        directory, name = (directory / name).parent, Path(name).stem
    if sys.path[:1] != [str(directory)]:
        sys.path[:] = [str(directory), *(entry for entry in sys.path if entry != str(directory))]
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise LoadError(f"cannot load {spec}: there is no module {name!r} in {directory} or installed") from None
        raise LoadError(f"cannot load {spec}: importing {name} raised {type(error).__name__}: {error}") from error


def load_evaluator(spec: str, directory: str | os.PathLike[str] = ".", **options: Any) -> Evaluator:
    """Return the evaluator that a name stands for. `options` are the arguments of a built-in."""
    found = load(spec, directory)
    try:
        return as_evaluator(found, **options)
    except (TypeError, ValueError) as error:
        raise LoadError(f"cannot use {spec} as an evaluator: {error}") from error


def stands_for(spec: str, given: Evaluator) -> bool:
    """Tell whether `module:attribute` names this evaluator. Nothing is imported, since its module must be already."""
    module_name, _, attribute = spec.strip().rpartition(":")
    found: Any = sys.modules.get(Path(module_name).stem if module_name.endswith(".py") else module_name)
    for name in attribute.split("."):
        found = getattr(found, name, None)
    return bool((found.function if isinstance(found, Evaluator) else found) == given.function)


def as_evaluator(given: Any, **options: Any) -> Evaluator:
    """Return an evaluator from itself, from a built-in that has not been called yet, or from a plain function."""
    if not isinstance(given, Evaluator) and str(getattr(given, "__module__", "")).startswith("spanloop_evals."):
        given, options = given(**options), {}
    if options:
        raise TypeError("only a built-in takes options")
    if not callable(given):
        raise TypeError(f"{given!r:.80} is not an evaluator or a function")
    return given if isinstance(given, Evaluator) else evaluator(given)
