"""A case: one runnable test of an agent, in format 1, and what identifies it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, JsonValue, PrivateAttr, ValidationError, model_validator

from spanloop_evals._cases.version_sum import line_digest, version_of
from spanloop_evals._data import canonical, first_problem
from spanloop_evals._statistics import in_holdout

FORMAT = 1
CONTENT = frozenset(
    {"input", "turns", "expected", "limits", "fixture_version", "context", "recorded_tools", "recorded_run"}
)


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)


class Limits(_Part):
    tool_calls: int | None = Field(default=None, ge=0)
    llm_calls: int | None = Field(default=None, ge=0)
    tokens: int | None = Field(default=None, ge=0)
    cost_usd: float | None = Field(default=None, ge=0)
    duration_seconds: float | None = Field(default=None, gt=0)


class Context(_Part):
    user_id: str | None = None
    session_id: str | None = None
    metadata: dict[str, JsonValue] = Field(default_factory=dict)


class RecordedCall(_Part):
    name: str
    arguments: JsonValue = Field(default_factory=dict)
    result: JsonValue = None
    error: str | None = None
    error_type: str | None = None

    @model_validator(mode="after")
    def _one_ending(self) -> RecordedCall:
        if self.error is not None and self.result is not None:
            raise ValueError("a recorded call has a result or an error, not both")
        return self


class RecordedReply(_Part):
    """What a model answered, and hashes of what it was asked."""

    turn: int = Field(default=0, ge=0)
    content: str | None = None
    tool_calls: list[dict[str, JsonValue]] = Field(default_factory=list)  # id, name and arguments
    input_tokens: int | None = None
    output_tokens: int | None = None
    system_hash: str | None = None
    messages_hash: str | None = None


class RecordedRun(_Part):
    """What replay needs of production's run beside its tool calls."""

    retrievals: list[RecordedCall] = Field(default_factory=list)
    replies: list[RecordedReply] = Field(default_factory=list)
    tool_turns: list[int] = Field(default_factory=list)  # of a conversation, the turn of each of `recorded_tools`
    read_only_tools: list[str] = Field(default_factory=list)
    # By tool, the library that recorded it, where replay is not known to intercept that library's tools.
    recorded_by: dict[str, str] = Field(default_factory=dict)


class Failure(_Part):
    evaluator: str
    version: str | None = None
    reason: str | None = None
    category: str | None = None
    rule: str | None = None
    level: str | None = None  # "session" where a whole conversation was judged
    # Where a span was judged: an experiment gives this evaluator the spans of that kind and name.
    span_kind: str | None = None
    span_name: str | None = None


class CaseIssue(_Part):
    """An issue that a case shows."""

    id: str
    title: str
    share: float | None = None  # of production, when the case was made or fetched


class Source(_Part):
    """Where a case came from. It is evidence, and never the expected answer."""

    trace_id: str | None = None
    span_id: str | None = None
    url: str | None = None
    start_ns: int | None = None
    output: JsonValue = None
    error: str | None = None
    failures: list[Failure] = Field(default_factory=list)
    unreplayable_reason: str | None = None
    issues: list[CaseIssue] | None = None


class Case(_Part):
    """One test of an agent. Only `input` is required; without an `id`, one is derived from the content."""

    id: str = ""
    input: JsonValue
    turns: list[JsonValue] = Field(default_factory=list)
    expected: JsonValue = None
    limits: Limits = Limits()
    fixture_version: str | None = None
    tags: list[str] = Field(default_factory=list)
    difficulty: str | None = None
    context: Context = Field(default_factory=Context)
    replayable: bool = True
    format: int = Field(default=FORMAT, ge=1)
    recorded_tools: list[RecordedCall] = Field(default_factory=list)
    recorded_run: RecordedRun | None = None
    source: Source | None = None

    _issues: list[CaseIssue] | None = PrivateAttr(None)  # as a collector has them now, which is no part of the case

    @model_validator(mode="before")
    @classmethod
    def _known_format(cls, data: Any) -> Any:
        number = str(data.get("format")) if isinstance(data, dict) else ""
        if number.isdecimal() and int(number) > FORMAT:
            raise ValueError(f"the case is in format {number}, and this spanloop reads up to {FORMAT}: upgrade it")
        return data

    @model_validator(mode="after")
    def _writable(self) -> Case:
        try:
            case_line(self).encode()
        except UnicodeEncodeError:
            raise ValueError("the text holds half of a surrogate pair, which UTF-8 cannot store") from None
        if not self.id:
            object.__setattr__(self, "id", f"case-{self.content_hash[:12]}")
        return self

    @property
    def content_hash(self) -> str:
        """Return a hash that is equal for cases that run and are judged alike, whatever their labels and sources."""
        content = stored_json(self.model_dump(include=set(CONTENT), exclude_defaults=True))
        return hashlib.sha256(f"{content}\n".encode()).hexdigest()[:32]

    @property
    def categories(self) -> list[str]:
        """Return the categories of the failures in `source`, and `category` in the context's metadata."""
        named = [failure.category for failure in self.source.failures] if self.source else []
        return sorted({name for name in [*named, self.context.metadata.get("category")] if isinstance(name, str)})

    def to_json(self) -> dict[str, Any]:
        """Return the case as files and the API hold it."""
        data = self.model_dump(exclude_none=True)
        data["input"] = self.input
        if self.recorded_run:
            data["recorded_run"] = self.recorded_run.model_dump(exclude_defaults=True)
        for call in data["recorded_tools"]:
            call.setdefault("arguments", None)
            if "error" not in call:
                call.setdefault("result", None)
        present = (name for name in Case.model_fields if name in data)
        return {name: data[name] for name in present if data[name] or name not in ("turns", "limits")}


def case_line(case: Case) -> str:
    """Return the case as one line of JSON that is the same for equal cases. Stored versions are hashes of it."""
    return "{" + ", ".join(f'"{name}": {stored_json(value)}' for name, value in case.to_json().items()) + "}"


def parse_case(data: Any) -> Case:
    """Make a case from its JSON form, or raise a ValueError of one line that names the field."""
    try:
        return Case.model_validate(data)
    except ValidationError as error:
        raise ValueError(first_problem(error)) from None


# Stored hashes are of this text, so not a byte of it may change.
stored_json = json.JSONEncoder(sort_keys=True, ensure_ascii=False, allow_nan=False).encode


def dataset_version(cases: Iterable[Case]) -> str:
    """Return a hash of every field of the cases, in any order."""
    return version_of(sum(line_digest(case_line(case)) for case in cases))


@dataclass(frozen=True, slots=True)
class CaseDiff:
    """Case ids, sorted. `changed` gives the fields that differ."""

    added: list[str]
    removed: list[str]
    changed: dict[str, list[str]]
    unchanged: int


def diff_cases(old: Iterable[Case], new: Iterable[Case]) -> CaseDiff:
    before, after = ({case.id: case.to_json() for case in cases} for cases in (old, new))
    fields = {
        id: [
            name for name in Case.model_fields if stored_json(before[id].get(name)) != stored_json(after[id].get(name))
        ]
        for id in sorted(before.keys() & after.keys())
    }
    changed = {id: names for id, names in fields.items() if names}
    added, removed = sorted(after.keys() - before.keys()), sorted(before.keys() - after.keys())
    return CaseDiff(added, removed, changed, len(fields) - len(changed))


def filter_cases(
    cases: Iterable[Case],
    *,
    tags: Iterable[str] = (),
    difficulties: Iterable[str] = (),
    categories: Iterable[str] = (),
    holdout: bool | None = None,
) -> list[Case]:
    """Return the cases that meet every filter given, by any of its values, in any letter case."""
    given = ([names] if isinstance(names, str) else names for names in (tags, difficulties, categories))
    wanted = [{name.casefold() for name in names} for names in given]

    def keep(case: Case) -> bool:
        labels = (case.tags, [case.difficulty or ""], case.categories)
        pairs = zip(wanted, labels, strict=True)
        return all(not names or not names.isdisjoint(map(str.casefold, has)) for names, has in pairs)

    return [case for case in cases if keep(case) and (holdout is None or in_holdout(case.id) == holdout)]


def distinct_cases(placed: Iterable[tuple[str, Case]]) -> Iterator[Case]:
    """Yield cases with one id each, from pairs of a place (for messages) and a case.

    A repeat of an id is dropped if it is the same case, and refused if not. Cases that were given no id are all kept.
    """
    seen: dict[str, tuple[str, int]] = {}  # the first place of each id, and a hash of its case
    repeats: dict[str, int] = {}
    for place, case in placed:
        if case.id in seen and "id" not in case.model_fields_set:
            repeats[case.id] = repeats.get(case.id, 1) + 1
            case = case.model_copy(update={"id": f"{case.id}-{repeats[case.id]}"})
        digest = hash(canonical(case.to_json()))
        if case.id not in seen:
            seen[case.id] = place, digest
            yield case
        elif seen[case.id][1] != digest:
            raise ValueError(f"{place}: the id {case.id!r} belongs to another case, at {seen[case.id][0]}")
