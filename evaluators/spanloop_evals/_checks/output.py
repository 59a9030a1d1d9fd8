"""Checks of what was answered."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

import orjson
from pydantic import Field

from spanloop_evals._checks import matching
from spanloop_evals._checks.definition import Count, Texts, define_check, factory, fail, listed, quoted, skip, wanted
from spanloop_evals._checks.schema import compile_schema, describe
from spanloop_evals._data import parse, parse_structure, preview, sole_text, text_of
from spanloop_evals._evaluation import Evaluator, Score, error_without_output
from spanloop_evals._traces import Span, Trace, entry_span

# Which verdict still holds when the SDK cut the output: text that was found is there, whatever was cut.
Certain = Literal["pass", "fail", "neither"]


def source_of(output: Any, span: Span | None, trace: Trace | None) -> Span | None:
    """Return the span of our SDK that recorded this output."""
    spans = [span] if span else trace.spans if trace else []
    ours = (
        s for s in spans if s.attributes.keys() & {"spanloop.output", "spanloop.tool.read_only", "spanloop.output.cut"}
    )
    return next((each for each in ours if each.output == output), None)


def output_check(
    claim: str, verdict: Callable[[Any, Any], Score], certain: Certain, key: str | None = None, setting: Any = None
) -> Callable[..., Score]:
    """Make a check of the output. `verdict` gets the output, and `setting` or else the case's expected `key`."""

    def check(output: Any = None, expected: Any = None, span: Span | None = None, trace: Trace | None = None) -> Score:
        target = wanted(setting, expected, key) if key else None
        if key and target in (None, "", [], {}):
            return skip(f"the case has no expected {key}")
        if output is None:
            return _without_output(span, trace, must_answer=certain != "fail")
        score = verdict(output, target)
        source = source_of(output, span, trace)
        stands = score.passed is None or certain == ("pass" if score.passed else "fail")
        if source and source.attributes.get("spanloop.output.cut") and not stands:
            return skip("the output was cut when it was recorded, and the verdict depends on the rest")
        return score

    check.__name__ = claim
    return check


def _without_output(span: Span | None, trace: Trace | None, *, must_answer: bool) -> Score:
    if must_answer and (error := error_without_output(None, span, trace)):
        return fail("incomplete", f"there is no output: {preview(error)}")
    top = span or (entry_span(trace) if trace else None)
    if must_answer and top and top.attributes.get("spanloop.output") == "null":
        return fail("incomplete", "the function returned None")
    return skip("there is no output to evaluate")


def _is_json(output: Any) -> Score:
    try:
        if isinstance(output, str):
            orjson.loads(output)
    except orjson.JSONDecodeError as error:
        cause = "it is inside a Markdown fence" if output.lstrip().startswith("```") else str(error)
        return fail("incomplete", f"the output is not JSON: {cause}")
    return Score(True)


@factory
def valid_json(*, name: str | None = None, guardrail: bool = False) -> Evaluator:
    """Pass if the output is data, or text that is JSON and nothing else."""
    check = output_check("valid_json", lambda output, _: _is_json(output), "neither")
    return define_check(check, name, guardrail)


@factory
def json_schema(schema: dict[str, Any] | str, *, name: str | None = None, guardrail: bool = False) -> Evaluator:
    """Pass if the output, or the JSON in it if it is text, is valid under `schema`: an object or its JSON text."""
    validator = compile_schema(schema)
    wants_text = parse(schema).get("type") == "string"

    def verdict(output: Any, _: None) -> Score:
        if not wants_text and not (score := _is_json(output)):
            return score
        errors = list(validator.iter_errors(output if wants_text else parse(output)))
        return fail("incomplete", f"the output breaks the schema at {describe(errors)}") if errors else Score(True)

    return define_check(output_check("json_schema", verdict, "neither"), name, guardrail, parse(schema))


@factory
def contains(
    text: Texts | None = None,
    *,
    match: Literal["all", "any"] = "all",
    case_sensitive: bool = False,
    name: str | None = None,
    guardrail: bool = False,
) -> Evaluator:
    """Pass if the output contains all, or any, of the texts; by default the case's expected `answer`."""

    def verdict(output: Any, target: Any) -> Score:
        texts, within = listed(target), matching.searchable(output, keep_case=case_sensitive)
        parts = [(each, matching.folded(matching.prose(each), keep_case=case_sensitive)) for each in texts]
        missing = [each for each, part in parts if not matching.holds(within, part)]
        share = 1 - len(missing) / len(texts)
        if share == 1 or (match == "any" and share):
            return Score(True, value=share)
        return fail("incomplete", f"the output lacks {quoted(missing)}", share)

    check = output_check("contains", verdict, "pass", "answer", text)
    return define_check(check, name, guardrail, text, match, case_sensitive, needs_expected=text is None)


@factory
def forbidden_text(
    text: Texts, *, case_sensitive: bool = False, name: str | None = None, guardrail: bool = False
) -> Evaluator:
    """Pass if the output contains none of the texts."""
    needles = {each: matching.folded(each, keep_case=case_sensitive) for each in text}

    def verdict(output: Any, _: None) -> Score:
        within = matching.searchable(output, keep_case=case_sensitive)
        found = [each for each, needle in needles.items() if needle in within]
        return fail("permission", f"the output contains {quoted(found)}") if found else Score(True)

    return define_check(output_check("forbidden_text", verdict, "fail"), name, guardrail, text, case_sensitive)


@factory
def matches_regex(
    pattern: re.Pattern[str] | str, *, negate: bool = False, name: str | None = None, guardrail: bool = False
) -> Evaluator:
    """Pass if the pattern is found in the output (in its JSON text, if it is data) or, with `negate`, is not."""
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise ValueError(f"pattern: not a regular expression: {error}") from None

    def verdict(output: Any, _: None) -> Score:
        found = compiled.search(text_of(output))
        if found and negate:
            return fail("permission", f"the output matches /{compiled.pattern}/ at character {found.start()}")
        return Score(True) if found or negate else fail("incomplete", f"the output does not match /{compiled.pattern}/")

    check = output_check("matches_regex", verdict, "fail" if negate else "pass")
    return define_check(check, name, guardrail, compiled, negate)


@factory
def length(
    *,
    at_least: Count = 0,
    at_most: Count | None = None,
    unit: Literal["characters", "words"] = "characters",
    name: str | None = None,
    guardrail: bool = False,
) -> Evaluator:
    """Pass if the output's length is within the bounds. Words are what white space separates."""
    if not at_least and at_most is None:
        raise ValueError("length needs at_least, at_most or both")
    if at_most is not None and at_least > at_most:
        raise ValueError(f"at_least ({at_least}) is more than at_most ({at_most})")

    def verdict(output: Any, _: None) -> Score:
        size = len(text_of(output)) if unit == "characters" else len(matching.prose(output).split())
        if size < at_least:
            return fail("incomplete", f"the output has {size:,} {unit}, fewer than {at_least:,}", size)
        if at_most is not None and size > at_most:
            return fail("over_budget", f"the output has {size:,} {unit}, more than {at_most:,}", size)
        return Score(True, value=size)

    return define_check(output_check("length", verdict, "neither"), name, guardrail, at_least, at_most, unit)


@factory
def expected_answer(answer: Any = None, *, name: str | None = None, guardrail: bool = False) -> Evaluator:
    """Pass if the output equals the answer, by default the case's, apart from case, spacing and a final full stop.

    A list of answers accepts any one of them, and the list itself.
    """

    def plain(value: Any) -> Any:
        value = parse_structure(value)
        return value.strip().rstrip(".。!！") if isinstance(value, str) else value

    def verdict(output: Any, target: Any) -> Score:
        given, accepted = plain(output), [target]
        if isinstance(target, list) and not isinstance(given, list):
            accepted = target
        readings = [given] if (text := sole_text(given)) is None else [given, plain(text)]
        if any(matching.agrees(found, plain(each), extra_keys=False) for found in readings for each in accepted):
            return Score(True)
        return fail("factual", f"the output is {quoted([text_of(output)])}, not {quoted([text_of(target)])}")

    check = output_check("expected_answer", verdict, "neither", "answer", answer)
    return define_check(check, name, guardrail, answer, needs_expected=answer is None)


@factory
def expected_facts(
    facts: Annotated[dict[str, Any] | list[Any], Field(min_length=1)] | None = None,
    *,
    name: str | None = None,
    guardrail: bool = False,
) -> Evaluator:
    """Pass if the output states every fact, by default the case's: under its key in data, or as whole words in text."""
    check = output_check("expected_facts", _facts_verdict, "pass", "facts", facts)
    return define_check(check, name, guardrail, facts, needs_expected=facts is None)


def _facts_verdict(output: Any, facts: Any) -> Score:
    output = parse_structure(output)
    text = matching.words(matching.prose(output))
    pairs = list(facts.items()) if isinstance(facts, dict) else [(None, fact) for fact in listed(facts)]
    wrong: list[str] = []
    undecided: list[str] = []
    for key, fact in pairs:
        title = f"{key} = {preview(text_of(fact), 80)}" if key else quoted([fact])
        if found := _values_under(key, output):
            if not any(matching.agrees(value, fact) for value in found):
                wrong.append(f"{title} (it has {quoted(map(text_of, found))})")
            continue
        parts = [part for _, part in matching.walk(fact) if not isinstance(part, (dict, list))]
        sayable = [part for part in parts if not isinstance(part, bool) and part not in (None, "")]
        if not all(matching.states(text, part) for part in sayable):
            wrong.append(title)
        elif not sayable or len(sayable) < len(parts):
            (undecided if isinstance(output, str) else wrong).append(title)
    if wrong:
        return fail("factual", f"the output does not state {'; '.join(wrong[:5])}", 1 - len(wrong) / len(pairs))
    if undecided:
        return skip(f"text cannot be searched for {'; '.join(undecided[:5])}; use a judge or a structured output")
    return Score(True, value=1.0)


def _values_under(key: str | None, output: Any) -> list[Any]:
    """Return the values under a key. A top-level key wins over the same key further down."""
    if isinstance(output, dict) and key in output:
        return [output[key]]
    return [value for found, value in matching.walk(output) if found == key] if key else []
