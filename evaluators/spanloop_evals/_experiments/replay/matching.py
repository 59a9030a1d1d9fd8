"""Finding the recorded call that answers a new one, in the case's own recording or in another case's."""

from __future__ import annotations

import functools
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

from spanloop._patterns import REDACTED
from spanloop_evals._cases import Case, RecordedCall, is_variation
from spanloop_evals._data import canonical

Matcher = Callable[[Any, Any], bool] | Collection[str]
Complete = Callable[[Any], Any]  # brings arguments into the form in which they are compared


class Recording:
    """One trial's place in a list of recorded calls. Each answers once, so that repeats are answered in order."""

    def __init__(self, calls: Sequence[RecordedCall], turns: Sequence[int] = ()) -> None:
        self.calls = calls
        self._turns = turns if len(turns) == len(calls) else [0] * len(calls)
        self._unused = list(range(len(calls)))
        self._lock = threading.Lock()

    def named(self, name: str) -> list[RecordedCall]:
        return [call for call in self.calls if call.name == name]

    def exact(self, name: str, arguments: Any, complete: Complete, turn: int) -> RecordedCall | None:
        tests = [lambda old, new: old == new and _agree(old, new), _agree]
        return self._take(name, complete(arguments), complete, turn, tests)

    def by_matcher(
        self, name: str, arguments: Any, complete: Complete, turn: int, matcher: Matcher
    ) -> RecordedCall | None:
        """Return a call that fits. A matcher also answers more calls than were recorded, from the last that fits."""
        test = matcher if callable(matcher) else functools.partial(_agree_on, names_in(matcher))
        asked = complete(arguments)
        again = (call for call in reversed(self.named(name)) if test(complete(call.arguments), asked))
        return self._take(name, asked, complete, turn, [test]) or next(again, None)

    def _take(
        self, name: str, asked: Any, complete: Complete, turn: int, tests: Sequence[Callable[[Any, Any], bool]]
    ) -> RecordedCall | None:
        with self._lock:
            # What this turn recorded comes first: an earlier turn's result may be from before a write.
            unused = sorted(
                (at for at in self._unused if self.calls[at].name == name), key=lambda at: self._turns[at] != turn
            )
            for test in tests:
                for at in unused:
                    if test(complete(self.calls[at].arguments), asked):
                        self._unused.remove(at)
                        return self.calls[at]
        return None


class Lenders:
    """The recorded calls of a dataset, from which a trial may borrow the answer to a read."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self._cases = cases

    def nearest(self, borrower: Case, name: str, arguments: Any, is_read: Callable[[str], bool]) -> RecordedCall | None:
        """Return the same call from the case nearest in time, which may be the borrower's own.

        A result that was recorded before its case wrote anything is preferred, since the borrower made no such write.
        """

        def distance(found: tuple[Case, int, RecordedCall]) -> tuple[Any, ...]:
            lender, at, call = found
            is_own = lender.id == borrower.id
            after_a_write = not is_own and not all(is_read(each.name) for each in lender.recorded_tools[:at])
            mine, theirs = (case.source.start_ns if case.source else None for case in (borrower, lender))
            apart = (0, abs(mine - theirs)) if mine and theirs else (1, 0)
            return not is_own, after_a_write, call.error is not None, apart, -at if is_own else at

        found = self._by_call.get((name, canonical(arguments)), [])
        return min(found, key=distance)[2] if found else None

    def example(self, name: str) -> RecordedCall | None:
        """Return any call of a tool that succeeded, for the shape of its result."""
        return self._examples.get(name)

    @functools.cached_property
    def _by_call(self) -> dict[tuple[str, str], list[tuple[Case, int, RecordedCall]]]:
        found = defaultdict(list)
        for case in self._cases:
            if case.replayable and not is_variation(case):  # the others hold results that are cut, or made up
                retrievals = case.recorded_run.retrievals if case.recorded_run else []
                for at, call in [*enumerate(case.recorded_tools), *((0, each) for each in retrievals)]:
                    found[call.name, canonical(call.arguments)].append((case, at, call))
        return dict(found)

    @functools.cached_property
    def _examples(self) -> dict[str, RecordedCall]:
        return {call.name: call for found in self._by_call.values() for _, _, call in found if call.error is None}


def names_in(names: Collection[str]) -> Collection[str]:
    return [names] if isinstance(names, str) else names


def _agree_on(names: Collection[str], old: Any, new: Any) -> bool:
    # Indexing, so that a misspelt name is reported and does not match everything.
    return all(_agree(old.get(name), new[name]) for name in names)


def _agree(old: Any, new: Any) -> bool:
    """Tell whether two values are equal as JSON, where whatever was redacted on either side stands for anything."""
    if REDACTED in (old, new):
        return True
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(_agree(part, new[key]) for key, part in old.items())
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_agree, old, new))
    if isinstance(old, str) and isinstance(new, str):
        return old == new or _fills_gaps(old, new) or _fills_gaps(new, old)
    return bool(old == new) and isinstance(old, bool) == isinstance(new, bool)


def _fills_gaps(redacted: str, text: str) -> bool:
    first, *rest = redacted.split(REDACTED)
    if not rest or not text.startswith(first):
        return False
    at = len(first)
    for part in rest[:-1]:
        if (at := text.find(part, at)) < 0:
            return False
        at += len(part)
    return text[at:].endswith(rest[-1])
