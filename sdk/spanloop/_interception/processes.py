"""Taking the replay switch to other processes, where every tool that may write is then refused."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._replay import is_replaying, refusing, switch_variables
from .patching import wrap


def intercept(install: Callable[[], None]) -> None:
    hand_to_pool = functools.partial(_hand_to_pool, install)
    wrap("subprocess", "Popen.__init__", _start_process)
    wrap("concurrent.futures.process", "ProcessPoolExecutor.submit", hand_to_pool)
    for method in ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered"):
        wrap("multiprocessing.pool", f"Pool.{method}", hand_to_pool)


def _start_process(start: Callable[..., None], _: Any, args: Any, kwargs: Any) -> None:
    """Add the switch to the environment of a program, also where the caller gives it a clean one."""
    if is_replaying():
        bound = inspect.signature(start).bind(*args, **kwargs)
        given = bound.arguments.get("env")
        bound.arguments["env"] = {**(os.environ if given is None else given), **switch_variables()}
        args, kwargs = bound.args, bound.kwargs
    start(*args, **kwargs)


def _hand_to_pool(install: Callable[[], None], submit: Callable[..., Any], pool: Any, args: Any, kwargs: Any) -> Any:
    """Send the switch with each job, since a pool's workers may have started before it was on."""
    if is_replaying() and type(pool).__name__ != "ThreadPool":
        if args:
            args = (_UnderReplay(args[0], switch_variables(), install), *args[1:])
        else:
            kwargs = {**kwargs, "func": _UnderReplay(kwargs["func"], switch_variables(), install)}
    return submit(*args, **kwargs)


@dataclass(frozen=True)
class _UnderReplay:
    job: Callable[..., Any]
    variables: dict[str, str]
    install: Callable[[], None]  # the worker may not have been patched yet

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.install()
        with refusing(self.variables):
            return self.job(*args, **kwargs)
