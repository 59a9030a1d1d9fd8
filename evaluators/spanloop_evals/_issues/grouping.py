"""Which issue a failure belongs to: by what went wrong, and where."""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from spanloop_evals._data import preview
from spanloop_evals._issues.patterns import likeness, pattern_of, templates

Source = Literal["detector", "rule", "score"]

ID_DIGITS = 12
MAX_ISSUES = 1000  # in a project; past that, a new failure joins the one other issue of its source
MAX_IN_ONE_PLACE = 25
OTHER = "(other)"  # the pattern of an issue that takes what the limits leave no room for

_FILLINGS_OF_A_SLOT = 4  # so many messages that differ only in one place are one template
_REMEMBERED = 20_000


class Place(NamedTuple):
    """Failures are compared only within one of these."""

    source: Source
    name: str  # the kind of fault, or the name of the rule or the score
    service: str
    where: str  # a tool, a step or an agent


class Signature(NamedTuple):
    place: Place
    pattern: str

    @classmethod
    def of(cls, source: Source, name: str, service: str | None, where: str, message: str) -> Signature:
        return cls(Place(source, name, preview(service, 100), preview(pattern_of(where), 100)), pattern_of(message))

    @property
    def id(self) -> str:
        """Return an id that every process would give to the issue that begins with this failure."""
        return hashlib.sha256(repr((*self.place, self.pattern)).encode(errors="replace")).hexdigest()[:ID_DIGITS]


@dataclass(slots=True)
class Grouper:
    """Gives each failure the id of the most alike issue in its place, or of a new one.

    An issue is known by its first failure alone, so it cannot drift, and a restart changes nothing.
    """

    merges: list[tuple[str, str]] = field(default_factory=list)  # issues found to be one, each with that which stays
    _first: dict[Place, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))  # patterns, by id
    _merged: dict[str, str] = field(default_factory=dict)
    _known: dict[Signature, tuple[str, Signature]] = field(default_factory=dict)
    _count: int = 0

    def learn(self, issues: Iterable[tuple[str, Signature]]) -> None:
        """Take in stored issues, oldest first. Two processes may each have begun one for the same fault."""
        for id, signature in issues:
            if id not in self._first[signature.place]:
                if (earlier := self._nearest(signature)) and signature.pattern != OTHER:
                    self._merge(id, earlier)
                self._begin(id, signature)

    def knows(self, signature: Signature) -> bool:
        return signature in self._known

    def assign(self, signature: Signature) -> tuple[str, Signature]:
        """Return the id of a failure's issue, and the signature to store. That is its own, unless a limit is met."""
        if signature not in self._known:
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            self._known[signature] = self._assign(signature)
        id, stored = self._known[signature]
        return self.kept(id), stored

    def kept(self, id: str) -> str:
        """Return the id of the issue that took this one in, or its own."""
        while id in self._merged:
            id = self._merged[id]
        return id

    def _assign(self, signature: Signature) -> tuple[str, Signature]:
        if id := self._nearest(signature) or self._of_template(signature):
            return id, signature
        if self._count >= MAX_ISSUES:
            signature = Signature(Place(signature.place.source, "", "", ""), OTHER)
        elif len(self._first[signature.place]) >= MAX_IN_ONE_PLACE:
            signature = signature._replace(pattern=OTHER)
        self._begin(signature.id, signature)
        return signature.id, signature

    def _begin(self, id: str, signature: Signature) -> None:
        self._count += id not in self._first[signature.place]
        self._first[signature.place][id] = signature.pattern

    def _nearest(self, signature: Signature) -> str | None:
        known, is_prose = self._first.get(signature.place, {}), signature.place.source == "rule"
        scores = {
            id: likeness(signature.pattern, pattern, is_prose) for id, pattern in known.items() if pattern != OTHER
        }
        best = max(scores, key=scores.__getitem__, default=None)
        return best if best and scores[best] else None

    def _of_template(self, signature: Signature) -> str | None:
        """Find a slot that no mask knows, such as a name, by the messages that differ only there (as Drain does)."""
        if signature.place.source != "detector" or not (known := self._first.get(signature.place)):
            return None
        own = templates(signature.pattern)
        shared = {id: own & templates(pattern) for id, pattern in known.items()}
        counts = Counter(template for of_issue in shared.values() for template in sorted(of_issue))
        if not counts or (commonest := counts.most_common(1)[0])[1] < _FILLINGS_OF_A_SLOT - 1:
            return None
        first, *others = (id for id, of_issue in shared.items() if commonest[0] in of_issue)
        for id in others:
            self._merge(id, first)
        return first

    def _merge(self, id: str, into: str) -> None:
        if (id := self.kept(id)) != (into := self.kept(into)):
            self._merged[id] = into
            self.merges.append((id, into))
