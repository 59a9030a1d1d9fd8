"""Datasets as other tools write them, turned into rows whose columns a case can take."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from spanloop_evals._data import (
    ANSWER_COLUMNS,
    QUESTION_COLUMNS,
    REFERENCE_COLUMNS,
    Row,
    TableError,
    as_dict,
    as_list,
    column_key,
    dig,
    parse_structure,
    python_value,
)

# What only the header of such a file has: LangSmith's input_NAME, and promptfoo's __expected, __expected1 and so on.
HEADER_NAMES = ("input_*", "__expected*")

_INPUTS = frozenset({"input", "inputs", *QUESTION_COLUMNS})
_ROW_LISTS = ("eval_cases", "tests", "goldens", "examples", "items", "data", "cases")
_ASSERTION = re.compile(
    r"((?:not-)?(?:i?contains|is|similar|model-graded|context|rouge|perplexity)(?:-[a-z-]+)?|(?:not-)?(?:equals|regex"
    r"|starts-with|javascript|fn|eval|python|ruby|file|grade|llm-rubric|g-eval|factuality|answer-relevance|cost|latency"
    r"|levenshtein|bleu|gleu|meteor|webhook|moderation|classifier|word-count|finish-reason))"
    r"(?:\([\d.]+\))?(?::(.*))?",
    re.DOTALL,
)


@dataclass(frozen=True, slots=True)
class Shaped:
    """A row's values by column, and the field of each column whose name would not tell it."""

    values: Mapping[str, Any]
    fields: Mapping[str, str] = field(default_factory=dict)


def rows_within(rows: list[Row]) -> Iterator[Row]:
    """Yield the rows of a file, or those inside it if it is one object that holds them all."""
    whole = rows[0].values if len(rows) == 1 else {}
    keys = {column_key(key): key for key in whole}
    inner: Any = None
    if isinstance(whole.get("columns"), list) and isinstance(whole.get("data"), list):  # pandas, orient="split"
        inner = [dict(zip(map(str, whole["columns"]), as_list(cells), strict=False)) for cells in whole["data"]]
    elif whole and all(
        isinstance(cells, dict) and cells and all(map(str.isdecimal, cells)) for cells in whole.values()
    ):
        numbers = dict.fromkeys(number for cells in whole.values() for number in cells)  # pandas, by default
        inner = [{column: cells.get(number) for column, cells in whole.items()} for number in numbers]
    elif "eval_cases" in keys or ("tests" in keys and "prompts" in keys) or _INPUTS.isdisjoint(keys):
        inner = next(
            (whole[keys[name]] for name in _ROW_LISTS if isinstance(whole.get(keys.get(name, "")), list)), None
        )
    if inner is None:
        yield from rows
        return
    for number, values in enumerate(inner, 1):
        place = f"{rows[0].place.rpartition(', ')[0]}, item {number}"
        if not isinstance(values, dict):
            raise TableError(f"{place}: a row must be an object, not {values!r:.60}")
        yield Row(place, values)


def shaped(values: Mapping[str, Any], is_promptfoo_csv: bool) -> Shaped:
    """Return a row as columns. `is_promptfoo_csv` is said of the file, since a row leaves out its empty cells."""
    keys = {column_key(column): column for column in values}
    if is_promptfoo_csv:
        return _promptfoo_columns(values)
    if not _INPUTS.isdisjoint(key.split(".")[0] for key in keys):
        return _with_documents(values, keys)
    if isinstance(values.get("item"), dict):
        return _openai_item(values["item"])
    if isinstance(values.get("vars"), dict):
        return _promptfoo_test(values)
    if "eval_id" in keys:
        return _adk_case({key: values[column] for key, column in keys.items()})
    return Shaped(values, {column: f"input.{column[6:]}" for column in values if column.startswith("input_")})


def _with_documents(values: Mapping[str, Any], keys: Mapping[str, str]) -> Shaped:
    """Keep a `context` of documents, as DeepEval and most question sets have, apart from a case's own context."""
    context = values.get(keys.get("context", ""))
    is_ours = isinstance(context, dict) or (isinstance(context, str) and context.startswith("{"))
    return Shaped(values, {} if context is None or is_ours else {keys["context"]: "context.metadata.context"})


def _openai_item(item: dict[str, Any]) -> Shaped:
    """Read an item of OpenAI's Evals API, whose keys are the variables of a prompt, and the reference."""
    keys = {column_key(column): column for column in item}
    if not _INPUTS.isdisjoint(keys):
        return _with_documents(item, keys)
    references = {"id", "expected", *REFERENCE_COLUMNS, *ANSWER_COLUMNS}
    return Shaped(item, {column: f"input.{column}" for key, column in keys.items() if key not in references})


def _promptfoo_columns(values: Mapping[str, Any]) -> Shaped:
    """Read a row of promptfoo's CSV, in which each column that does not begin with two underscores is a variable."""
    assertions = []
    for text in (str(text) for column, text in values.items() if column.startswith("__expected")):
        kind, value = found.groups() if (found := _ASSERTION.fullmatch(text)) else ("equals", text)
        parts = [part.strip() for part in (value or "").split(",")]
        assertions.append(
            {"type": kind, "value": parts if kind.endswith(("-all", "-any")) else value and value.strip()}
        )
    kept = {column: value for column, value in values.items() if not column.startswith("__expected")}
    fields = {
        column: f"context.metadata.{column_key(re.sub(r'^__(metadata:)?', '', column))}"
        if column.startswith("__")
        else f"input.{column}"
        for column in kept
    }
    return Shaped(kept | {"__expected": _expectation(assertions)}, fields | {"__expected": "expected"})


def _promptfoo_test(test: Mapping[str, Any]) -> Shaped:
    values = {column: value for column, value in test.items() if column != "assert"}
    assertions = [as_dict(each) for each in as_list(test.get("assert"))]
    return Shaped(values | {"assert": _expectation(assertions)}, {"vars": "input", "assert": "expected"})


def _expectation(assertions: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Return what promptfoo's assertions expect. All of them are kept, for a judge or an evaluator of one's own."""

    def of(*kinds: str) -> list[Any]:
        return [each["value"] for each in assertions if each.get("type") in kinds and each.get("value") is not None]

    facts = of("contains", "icontains") + [x for each in of("contains-all", "icontains-all") for x in as_list(each)]
    answers = of("equals", "similar", "factuality", "contains-any", "icontains-any")
    answer = answers[0] if answers else facts[0] if len(facts) == 1 else facts or None
    found = {"answer": answer, "facts": facts or None, "assertions": assertions or None}
    return {key: value for key, value in found.items() if value is not None} or None


def _adk_case(case: dict[str, Any]) -> Shaped:
    """Read a case of an ADK eval set. What is expected is the last turn's answer, and the tools of every turn."""
    turns = [_snake(turn) for turn in as_list(case.get("conversation"))]
    if not turns:
        raise ValueError("this ADK case has no conversation; one with a simulated user cannot be run as a case")
    asked = [_text(turn.get("user_content")) for turn in turns]
    session = _snake(case.get("session_input"))
    found = {
        "eval_id": ("id", case["eval_id"]),
        "user_content": ("input", asked[0]),
        "later user_content": ("turns", asked[1:] or None),
        "final_response": ("expected.answer", _text(turns[-1].get("final_response"))),
        "tool_uses": ("expected.tools", [name for turn in turns for name in _adk_tools(turn)] or None),
        "user_id": ("context.user_id", session.get("user_id")),
        "state": ("context.metadata", session.get("state") or None),
    }
    return Shaped(
        {column: value for column, (_, value) in found.items()}, {column: to for column, (to, _) in found.items()}
    )


def _adk_tools(turn: dict[str, Any]) -> list[Any]:
    data = _snake(turn.get("intermediate_data"))
    parts = [
        part for event in as_list(data.get("invocation_events")) for part in as_list(dig(event, "content", "parts"))
    ]
    calls = [*as_list(data.get("tool_uses")), *(_snake(part).get("function_call") for part in parts)]
    return [name for call in calls if (name := dig(call, "name"))]


def _snake(value: Any) -> dict[str, Any]:
    return {column_key(key): inner for key, inner in as_dict(value).items()}


def _text(content: Any) -> str | None:
    texts = (dig(part, "text") for part in as_list(dig(content, "parts")))
    return "\n".join(text for text in texts if isinstance(text, str)) or None


def reference_in(values: Mapping[str, Any], is_text: bool) -> tuple[str, Any] | None:
    """Return the column that holds the reference answer, and that answer. `is_text` is true of a table's cells."""
    keys = {column_key(column): column for column, value in values.items() if value not in (None, "", [], {})}
    column = next((keys[name] for name in (*REFERENCE_COLUMNS, *ANSWER_COLUMNS) if name in keys), None)
    if column is None:  # LangSmith's CSV has a column for each key of the outputs
        outputs = [column for column in keys.values() if re.match(r"outputs?[._](?!token)", column)]
        named = [column for column in outputs if re.split("[._]", column, maxsplit=1)[1] in ANSWER_COLUMNS]
        if len(chosen := named or outputs) != 1:
            return None
        column = chosen[0]
    answer = parse_structure(python_value(values[column])) if is_text else values[column]
    if isinstance(answer, dict):  # LangSmith's outputs are always an object, and Langfuse's often
        names = ("answer",) if len(answer) > 1 else (*ANSWER_COLUMNS, *REFERENCE_COLUMNS, "text", "response", "result")
        answer = next((answer[name] for name in names if name in answer), answer)
    return column, answer
