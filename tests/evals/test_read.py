"""The rules that hold for every dialect: the top span, totals, and odd input."""

import itertools
import math
import random
import sys
from dataclasses import asdict, replace

import orjson
import pytest

from spanloop_evals._data.values import preview, text_of
from spanloop_evals._traces.reading import read_facts, read_trace
from tests.evals.recorded import EXPECTED, event, raw, traces_in

AGENT = {"gen_ai.operation.name": "invoke_agent"}


def usage(sent, received=0, model="gpt-4o-mini"):
    return {"gen_ai.usage.input_tokens": sent, "gen_ai.usage.output_tokens": received, "gen_ai.request.model": model}


def chat(*counts, id=None, **more):
    return {"gen_ai.operation.name": "chat", "gen_ai.response.id": id} | (usage(*counts, **more) if counts else {})


def test_the_root_gives_the_fields_in_any_order():
    spans = [
        raw("early", "root", {"session.id": "child", "spanloop.tags": ["b"]}, resource={"service.name": "search"}),
        raw("root", None, {"session.id": "root", "spanloop.tags": ["a", "b"]}, resource={"service.name": "front"}),
        raw("late", "early", {"user.id": 7, "spanloop.variants": {"tone": ["warm", "u7", {"warm": 1}]}}),
    ]
    first, *others = map(read_trace, itertools.permutations(spans))
    assert all(other == first for other in others)
    assert (first.service, first.session_id, first.user_id, first.tags) == ("front", "root", "7", ["a", "b"])
    assert (first.variants, first.start_ns, first.duration_ms) == ({"tone": "warm"}, spans[0].start_ns, 1000)
    assert read_facts(spans[2]).variants == (("tone", "warm", "u7", '{"warm":1}'),)


@pytest.mark.parametrize(
    ("parents", "top", "rootless"),
    [
        ({"a": "b", "b": "gone"}, "b", True),
        ({"a": "gone", "b": None, "c": None}, "b", False),
        ({"a": "a"}, "a", True),
        ({"a": "b", "b": "a"}, "a", True),
    ],
)
def test_every_shape_has_a_top_span(parents, top, rootless):
    trace = read_trace(raw(span_id, parent) for span_id, parent in parents.items())
    assert (trace.root_span_id, trace.rootless) == (top, rootless)


def test_two_versions_of_one_span_read_the_same_in_either_order():
    span = raw("a", None, {"input.value": "x"})
    other = replace(span, attributes={"input.value": "y"})
    assert read_trace([span, other]) == read_trace([other, span])


def test_a_span_that_ends_before_it_starts_has_no_duration():
    assert read_trace([raw("a", millis=-5)]).duration_ms == 0


@pytest.mark.parametrize(
    ("spans", "tokens", "calls"),
    [
        ([("a", None, AGENT | usage(30)), ("s", "a"), ("x", "s", chat(10)), ("y", "a", chat(20))], 30, 2),
        ([("x", None, chat(10)), ("y", "x", chat(10))], 10, 1),
        ([("x", None, chat(10)), ("y", "x", chat())], 10, 1),
        ([("a", None, AGENT | usage(30)), ("x", "a", chat())], 30, 1),
        ([("x", "x", chat(10))], 10, 1),
        ([("a", None), ("x", "a", chat(10, id="msg_1")), ("y", "a", chat(10, id="msg_1"))], 10, 1),
        ([("a", None), ("x", "a", chat(10, id="chatcmpl-7")), ("y", "a", chat(25, id="chatcmpl-7"))], 35, 2),
        ([("a", None), ("x", "a", chat(id="r" * 20)), ("y", "a", chat(10, id="r" * 20))], 10, 1),
    ],
)
def test_usage_is_counted_once(spans, tokens, calls):
    trace = read_trace(raw(*span) for span in spans)
    assert (trace.input_tokens, trace.llm_calls, trace.calls_without_cost) == (tokens, calls, 0)
    assert trace.cost_usd == pytest.approx(tokens * 0.15e-6)


def test_the_providers_own_span_settles_a_disagreement():
    own = raw("a", "r", chat(170, 9, id="msg_1"), scope="com.anthropic.sdk.python")
    assert read_trace([own, raw("z", "r", chat(170, 10, id="msg_1"))]).output_tokens == 9


def test_what_is_unknown_is_null_and_what_is_left_out_is_counted():
    nothing = read_trace([raw("x", None, chat())])
    assert (nothing.input_tokens, nothing.cached_input_tokens, nothing.cost_usd) == (None, None, None)
    spans = [raw("x", "r", chat(10)), raw("y", "r", chat(5, model="house")), raw("z", "r", chat())]
    trace = read_trace([*spans, raw("refused", "r", chat(), status_code=2)])
    assert (trace.input_tokens, trace.calls_without_usage, trace.calls_without_cost) == (15, 1, 2)


def test_stored_costs_win():
    spans = [raw("x", "r", chat(10)), raw("y", "r", chat(10)), raw("z", "r", chat(10**6))]
    assert read_trace(spans, {"x": 2.0, "y": None}).cost_usd == pytest.approx(2.15)


@pytest.mark.parametrize(("model", "reported", "cost"), [("house", 0.5, 0.5), ("house", -1, None), ("gpt-4o", 9, 2.5)])
def test_the_producers_cost_is_used_only_for_an_unknown_model(model, reported, cost):
    facts = read_facts(raw("x", None, chat(10**6, model=model) | {"operation.cost": reported}))
    assert facts.cost_usd == pytest.approx(cost)


LANGFUSE = {"langfuse.observation.type": "generation"}


@pytest.mark.parametrize(
    "attributes",
    [
        chat(1000, 5) | {"gen_ai.usage.cache_read.input_tokens": 900, "gen_ai.usage.cache_read_input_tokens": 900},
        chat(100, 5) | {"gen_ai.usage.cache_read_input_tokens": 900},
        chat("1000", 5.0) | {"gen_ai.usage.cache_read.input_tokens": "900"},
        LANGFUSE | {"langfuse.observation.usage_details": {"input": 100, "input_cached_tokens": 900, "output": 5}},
        {"mlflow.spanType": '"LLM"', "mlflow.chat.tokenUsage": {"input_tokens": 100, "cache_read_input_tokens": 900}},
    ],
)
def test_input_includes_the_cache_once(attributes):
    facts = read_facts(raw("x", None, attributes))
    assert (facts.input_tokens, facts.cached_input_tokens) == (1000, 900)


@pytest.mark.parametrize(("total", "sent"), [(1005, 1000), (905, 900)])
def test_a_total_tells_whether_a_small_cache_was_counted_apart(total, sent):
    cache = {"gen_ai.usage.cache_write_input_tokens": 100, "gen_ai.usage.total_tokens": total}
    assert read_facts(raw("x", None, chat(900, 5) | cache)).input_tokens == sent


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"events": [event("exception", {"exception.type": "OSError", "exception.message": "down"})]}, "OSError: down"),
        ({"status_message": "down", "attributes": {"error.type": "OSError"}}, "OSError: down"),
        ({"status_message": "OSError: down", "attributes": {"error.type": "OSError"}}, "OSError: down"),
        ({"status_message": "Traceback (most recent call last):\n  File 'x'\nOSError: down\n"}, "OSError: down"),
        ({}, "error"),
        ({"status_code": 0, "attributes": {"error.type": "timeout"}}, "timeout"),
        ({"status_code": 0, "events": [event("exception", {"exception.type": "QueueEmpty"})]}, None),
    ],
)
def test_errors_have_one_shape(fields, error):
    span = replace(raw("a", status_code=2), **fields)
    assert read_trace([span]).error == error


def lines_run(function, *args):
    counter = itertools.count()

    def tracer(*_):
        next(counter)
        return tracer

    previous = sys.gettrace()
    sys.settrace(tracer)
    try:
        function(*args)
    finally:
        sys.settrace(previous)
    return next(counter)


@pytest.mark.parametrize("first_parent", [None, "loop"])
def test_work_grows_in_step_with_a_deep_chain(first_parent):
    call = {"role": "assistant", "tool_calls": [{"name": "t", "arguments": {"q": "x"}}]}
    kinds = [
        chat(1) | {"gen_ai.output.messages": [call]},
        chat(),
        {"gen_ai.tool.name": "t", "gen_ai.tool.call.arguments": "x"},
        {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.documents": ["d"]},
    ]

    def chain(size):
        parents = [first_parent and str(size - 1), *map(str, range(size))]
        return [raw(str(at), parents[at], kinds[at % 4]) for at in range(size)]

    assert len(read_trace(chain(6000)).spans) == 6000
    assert lines_run(read_trace, chain(800)) < 4.1 * lines_run(read_trace, chain(200))


ODD = [
    *(
        None,
        True,
        "",
        " ",
        "x" * 5000,
        -1,
        2**70,
        1e308,
        math.nan,
        math.inf,
        "NaN",
        "1e999",
        "²",
        "null",
        '"',
        "{'a': {1}}",
    ),
    *([], {}, [[]], [None], [{}], [1, 2], ["user", []], {"role": {}}, {"type": []}, {"kwargs": 1, "args": 1}),
    *("[" * 300 + "]" * 300, "[" * 5000, "{'a':" + "[" * 3000, [{"type": "tool_call", "function": []}]),
]


def corrupted(value, rng):
    """The value with a random part, at any depth and also inside JSON text, replaced by something odd."""
    if isinstance(value, str) and value[:1] in ("{", "[") and rng.random() < 0.9:
        try:
            return orjson.dumps(corrupted(orjson.loads(value), rng)).decode()
        except (orjson.JSONDecodeError, orjson.JSONEncodeError):
            return value
    if isinstance(value, dict | list) and value and rng.random() < 0.85:
        copy = value.copy()
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        copy[key] = corrupted(value[key], rng)
        return copy
    return rng.choice(ODD)


@pytest.mark.parametrize("seed", range(12))
def test_odd_values_anywhere_give_a_well_typed_trace(seed):
    rng = random.Random(seed)
    recorded = [traces_in(folder)[expected["trace_id"]] for folder, expected in EXPECTED.values()]
    keys = sorted({key for spans in recorded for span in spans for key in span.attributes if "llm.tools" not in key})
    keys += ["spanloop.tags", "spanloop.variants", "spanloop.origin", "spanloop.metadata", "spanloop.input"] * 5

    def shaken(attributes):
        changed = {key: corrupted(value, rng) if rng.random() < 0.3 else value for key, value in attributes.items()}
        return changed | {key: rng.choice(ODD) for key in rng.sample(keys, 3)}

    for spans in recorded:
        spans = [
            replace(
                s,
                attributes=shaken(s.attributes),
                events=[e | {"attributes": shaken(e["attributes"])} for e in s.events],
            )
            for s in spans
        ]
        for facts in map(read_facts, spans):
            names = [facts.name, facts.tool_name, facts.agent_name, facts.model, facts.provider, facts.response_id]
            names += [facts.session_id, facts.user_id, facts.origin, *facts.tags, *itertools.chain(*facts.variants)]
            assert all(name is None or type(name) is str for name in names)
            counts = [facts.input_tokens, facts.output_tokens, facts.cached_input_tokens, facts.cache_write_tokens]
            assert all(n is None or (type(n) is int and 0 <= n <= 2**40) for n in counts)
            assert facts.cost_usd is None or 0 <= facts.cost_usd < math.inf
            assert type(facts.failed) is type(facts.stub) is bool
        trace = read_trace(spans)
        for message in (m for span in trace.spans for m in (*span.input_messages, *span.output_messages)):
            assert type(message.role) is str and isinstance(message.content, str | None)
        assert asdict(trace)["spans"]


def test_json_too_deep_to_write_stays_text():
    deep = "[" * 300 + "]" * 300
    assert read_trace([raw("a", None, {"input.value": deep})]).input == deep


def test_values_as_text():
    assert [text_of(value) for value in (None, "a\nb", {"问": [1, True]})] == ["", "a\nb", '{"问":[1,true]}']
    assert preview({"question": " Where\n is  it? "}) == "Where is it?"
    assert preview("ab " * 50, 8) == "ab ab a…"
