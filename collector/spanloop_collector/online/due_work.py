"""One search for due work that answers every rule which is at the same point, so that many rules cost as one."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass
from typing import NamedTuple

from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules import scan, targets
from spanloop_collector.store.rules.scan import Candidate, Only
from spanloop_collector.store.rules.targets import DueTarget
from spanloop_collector.store.rules.versions import RuleVersion, Shard, WidestSelection

PAGE = 2000  # subjects, for a rule alone
KEEP_SECONDS = 10  # an answer that a rule has not come for by then is forgotten

_LEAST_PAGE = 200


class Cursor(NamedTuple):
    """Where one of a rule's sweeps stands. Rules with equal cursors have the same question next."""

    project: str
    level: str
    waits: tuple[int, int]
    wait_ns: int
    only: Only | None
    after: tuple[int, str]


class Found(NamedTuple):
    due: list[DueTarget]
    after: tuple[int, str]  # where the cursor goes next
    is_full: bool  # the page ended before the time that was asked for


@dataclass(slots=True)
class _Waiting:
    rule: RuleVersion
    widest: WidestSelection
    cursor: Cursor
    found: Found | None = None
    found_at: float = 0


class DueWork:
    def __init__(self, store: Store, shard: Shard) -> None:
        self._store, self._shard = store, shard
        self._sweeps: dict[object, _Waiting] = {}
        self._searching: dict[tuple[object, ...], threading.Lock] = {}

    def stand(self, sweep: object, rule: RuleVersion, widest: WidestSelection, cursor: Cursor) -> None:
        """Note where a sweep stands, so that another rule's search from there can answer it too."""
        known = self._sweeps.get(sweep)
        if known is None or (known.widest, known.cursor) != (widest, cursor):
            self._sweeps[sweep] = _Waiting(rule, widest, cursor)

    def leave(self, sweep: object) -> None:
        self._sweeps.pop(sweep, None)

    def next_page(self, sweep: object, high_ns: int, now_ns: int) -> Found:
        """Return what is due from a sweep's cursor on. It may have been found a moment ago, up to an earlier time."""
        own = self._sweeps[sweep]
        with self._searching.setdefault(own.cursor[:-1], threading.Lock()):
            if own.found is None or time.monotonic() - own.found_at > KEEP_SECONDS:
                own.found = None
                alike = [each for each in list(self._sweeps.values()) if each.cursor == own.cursor and not each.found]
                self._search(alike, high_ns, now_ns)
            found, own.found = own.found, None
        assert found is not None
        return found

    def _search(self, alike: list[_Waiting], high_ns: int, now_ns: int) -> None:
        cursor, rules = alike[0].cursor, list({each.rule.rule: each.rule for each in alike}.values())
        widest = WidestSelection(*map(max, zip(*(each.widest for each in alike), strict=True)))
        size = max(PAGE // len(rules), min(_LEAST_PAGE, PAGE))
        asked_at, due = time.monotonic(), dict[str, list[DueTarget]]()
        page = scan.candidates(
            self._store, rules[0], widest, self._shard, cursor.after, high_ns, cursor.wait_ns, size, cursor.only
        )
        for group in _by_listing(page):
            subjects, seconds = [each.subject for each in group], {each.listed_second for each in group} - {0}
            for rule, more in targets.due(self._store, rules, subjects, now_ns, seconds, widest.thumbs_down).items():
                due[rule] = [*due.get(rule, ()), *more]
        is_full = len(page) == size
        for each in alike:
            each.found = Found(due.get(each.rule.rule, []), page[-1][:2] if is_full else (high_ns + 1, ""), is_full)
            each.found_at = asked_at


def _by_listing(page: list[Candidate]) -> list[list[Candidate]]:
    """Part the candidates that can be looked up by their time from those that must be searched for."""
    return [[each for each in page if each.listed_second], [each for each in page if not each.listed_second]]
