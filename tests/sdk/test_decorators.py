import asyncio
import dataclasses
import functools
import gc
import inspect
import json
import pickle
import random
import sys
import typing
import weakref

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import StatusCode

import spanloop
from spanloop import testing


@spanloop.tool(read_only=True)
def get_order(order_id: "str", fields: "list[str] | None" = None, *more, locale="en", **extra) -> "dict":
    """Look an order up."""
    return {"id": order_id}


def test_public_names():
    assert spanloop.__all__ == [
        *("Span", "agent", "carry", "context", "current_span", "dropped_spans", "feedback", "flush", "headers"),
        *("init", "llm", "retriever", "score", "shutdown", "span", "step", "tool", "variant"),
    ]
    assert testing.__all__ == ["FinishedSpan", "capture"]


def test_before_init_everything_only_calls_through():
    with spanloop.context(user_id="u"), spanloop.span("plan") as span:
        span.set_output(1)
        spanloop.current_span().set_usage(input_tokens=1)
        assert get_order("A") == {"id": "A"}
        assert not trace.get_current_span().get_span_context().is_valid
    spanloop.feedback(span.trace_id, passed=True)
    assert (span.trace_id, spanloop.flush(), spanloop.dropped_spans()) == (None, True, 0)


def test_a_tool_span_in_full(spans):
    get_order("A")
    assert spans[0].name == "execute_tool get_order"
    assert dict(spans[0].attributes) == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "get_order",
        "spanloop.tool.read_only": True,
        "gen_ai.tool.call.arguments": '{"order_id":"A"}',
        "gen_ai.tool.call.result": '{"id":"A"}',
        "code.function.name": f"{__name__}.get_order",
        "code.file.path": __file__,
        "code.line.number": get_order.__wrapped__.__code__.co_firstlineno,
    }


def test_kinds_nest_sync_and_async(spans):
    @spanloop.step(name="plan")
    async def make_plan():
        return get_order("A")

    @spanloop.agent
    async def answer(question):
        await asyncio.gather(make_plan(), make_plan())

    asyncio.run(answer("Where?"))
    tool, plan, *_, agent = spans
    assert [span.name for span in spans] == ["execute_tool get_order", "plan"] * 2 + ["invoke_agent answer"]
    assert (tool.parent_id, plan.parent_id, agent.parent_id) == (plan.span_id, agent.span_id, None)
    assert plan.attributes["spanloop.kind"] == "step"
    assert (agent.attributes["spanloop.input"], agent.attributes["spanloop.output"]) == (
        '{"question":"Where?"}',
        "null",
    )


def test_arguments_are_recorded_by_name(spans):
    get_order("A", ["id"], 1, 2, locale="de", name="n", self="s")
    assert spans[0].input == {
        "order_id": "A",
        "fields": ["id"],
        "more": [1, 2],
        "locale": "de",
        "name": "n",
        "self": "s",
    }


def test_a_wrong_call_raises_the_functions_own_error(spans):
    with pytest.raises(TypeError, match=r"get_order\(\) missing 1 required"):
        get_order()
    assert spans[0].attributes["error.type"] == "TypeError"


def test_the_function_looks_the_same():
    original = get_order.__wrapped__
    assert inspect.signature(get_order) == inspect.signature(original)
    assert typing.get_type_hints(get_order) == typing.get_type_hints(original)
    assert (get_order.__name__, get_order.__doc__) == ("get_order", "Look an order up.")
    assert pickle.loads(pickle.dumps(get_order)) is get_order


def test_the_kind_of_function_is_kept():
    async def coroutine(): ...
    def generator():
        yield

    async def async_generator():
        yield

    for function in (coroutine, generator, async_generator, lambda: None):
        for is_kind in (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction):
            assert is_kind(spanloop.step(function)) == is_kind(function)


def test_methods_in_either_order(spans):
    class Shop:
        @spanloop.step
        def method(self, x):
            return self

        @spanloop.step
        @classmethod
        def class_outside(cls, x):
            return cls

        @classmethod
        @spanloop.step
        def class_inside(cls, x):
            return cls

        @spanloop.step
        @staticmethod
        def static_outside(x):
            return x

        @staticmethod
        @spanloop.step
        def static_inside(x):
            return x

        @spanloop.step
        @property
        def size(self):
            return 3

    shop = Shop()
    results = shop.method(1), shop.class_outside(1), Shop.class_inside(1), shop.static_outside(1), shop.static_inside(1)
    assert (*results, shop.size) == (shop, Shop, Shop, 1, 1, 3)
    assert [span.input for span in spans] == [{"x": 1}] * 5 + [{}]


def test_partials_objects_builtins_and_caches(spans):
    class Search:
        async def __call__(self, query):
            return query

    cached = spanloop.step(functools.cache(lambda n: n))
    assert spanloop.step(functools.partial(lambda a, b: a + b, 1))(2) == 3
    assert asyncio.run(spanloop.step(Search())("q")) == "q"
    assert spanloop.step(max)(1, 2) == 2
    assert spanloop.step(lambda cls: cls)("spam") == "spam"
    assert (cached(1), cached(1), cached.cache_info().hits) == (1, 1, 1)
    assert [(span.name, span.input) for span in spans[:4]] == [
        ("<lambda>", {"b": 2}),
        ("Search", {"query": "q"}),
        ("max", {"args": [1, 2]}),
        ("<lambda>", {"cls": "spam"}),
    ]


def test_a_callable_object_keeps_its_state(spans):
    class Counter:
        calls = 0

        def __init__(self):
            self.seen = []

        def __call__(self, item):
            self.calls += 1
            self.seen = [*self.seen, item]

    counter = Counter()
    spanloop.tool(counter)("a")
    assert (counter.calls, counter.seen, spans[0].name) == (1, ["a"], "execute_tool Counter")


@pytest.mark.parametrize(("wrong", "message"), [("plan", "name='plan'"), (dict, "function or a method"), (3, "not 3")])
def test_decorating_the_wrong_thing_says_so(wrong, message):
    with pytest.raises(TypeError, match=message):
        spanloop.step(wrong)


def test_results_and_exceptions_are_the_same_objects(spans):
    result, error = object(), KeyError("gone")

    @spanloop.step
    def fail():
        raise error

    assert spanloop.step(lambda: result)() is result
    with pytest.raises(KeyError) as caught:
        fail()
    assert caught.value is error and error.__context__ is None
    failed = spans[1]
    assert (failed.status.status_code, failed.status.description) == (StatusCode.ERROR, "KeyError: 'gone'")
    assert "spanloop.output" not in failed.attributes
    assert failed.events[0].attributes["exception.type"] == "KeyError"
    assert "raise error" in failed.events[0].attributes["exception.stacktrace"]


def test_a_frozen_exception_passes_through_blocks(spans):
    @dataclasses.dataclass(frozen=True)
    class Refused(Exception):
        code: int

    with pytest.raises(Refused), spanloop.context(user_id="u"), spanloop.span("s"):
        raise Refused(1)
    assert not spans[0].status.is_ok


def test_an_exception_that_cannot_be_printed(spans):
    class Awkward(Exception):
        def __str__(self):
            raise RuntimeError

    with pytest.raises(Awkward), spanloop.span("s"):
        raise Awkward
    assert spans[0].status.description == "Awkward: <unprintable>"


class Pause(Exception):
    pass


class LongPause(Pause):
    pass


GraphInterrupt = type("GraphInterrupt", (Exception,), {"__module__": "langgraph.errors"})


@pytest.mark.parametrize(
    ("exception", "listed", "ending"),
    [
        (KeyboardInterrupt(), [], "cancelled"),
        (SystemExit(0), [], "control_flow"),
        (SystemExit(2), [], None),
        (StopIteration(), [], "control_flow"),
        (GraphInterrupt(), [], "control_flow"),
        (LongPause(), [], None),
        (LongPause(), [Pause], "control_flow"),
        (LongPause(), ["Pause"], "control_flow"),
    ],
)
def test_which_exceptions_are_errors(sink, spans, exception, listed, ending):
    @spanloop.step
    def node():
        raise exception

    spanloop.init(endpoint=sink.url, control_flow=listed)
    with pytest.raises(BaseException) as caught:
        node()
    assert caught.value is exception
    assert spans[0].attributes.get("spanloop.ending") == ending
    assert spans[0].status.is_ok == (ending is not None)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="exception groups came with Python 3.11")
def test_a_group_is_an_error_if_any_member_is(spans):
    for members in ([GraphInterrupt(), GraphInterrupt()], [GraphInterrupt(), ValueError()]):
        with pytest.raises(Exception, match="group"), spanloop.span("s"):
            raise ExceptionGroup("group", members)  # noqa: F821
    assert [span.status.is_ok for span in spans] == [True, False]


def test_cancellation_is_its_own_outcome(spans):
    @spanloop.tool
    async def slow():
        await asyncio.Event().wait()

    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(slow(), 0.05))
    assert spans[0].attributes["spanloop.ending"] == "cancelled"
    assert spans[0].status.is_ok and not spans[0].events


def test_values_are_recorded_as_they_were(spans):
    @spanloop.agent
    def chat(messages):
        messages.append("during")
        return messages

    history = ["before"]
    chat(history).append("after")
    assert (spans[0].input, spans[0].output) == ({"messages": ["before"]}, ["before", "during"])


def test_nothing_is_kept_after_a_call(nowhere):
    class Value:
        pass

    @spanloop.step
    def fail(value):
        raise ValueError

    spanloop.init(endpoint=nowhere)
    value = Value()
    reference = weakref.ref(value)
    gc.disable()
    try:
        spanloop.step(lambda value: value)(value)
        try:  # noqa: SIM105 (pytest.raises and suppress would hold the frames themselves)
            fail(value)
        except ValueError:
            pass
        del value
        assert reference() is None
    finally:
        gc.enable()


def test_ids_neither_follow_nor_disturb_a_seeded_random(spans):
    draws = []
    for _ in range(2):
        random.seed(0)
        get_order("A")
        trace.get_tracer("other").start_span("s").end()
        draws.append(random.random())
    assert len({span.trace_id for span in spans}) == 4
    assert draws == [random.Random(0).random()] * 2


def test_llm_reports_model_usage_and_messages(spans):
    @spanloop.llm(model="small", provider="acme")
    def complete(messages):
        span = spanloop.current_span()
        span.set_model("small-0601", response_id="r1")
        span.set_usage(input_tokens=10, output_tokens=0, cached_input_tokens=4)
        span.set_messages(input=messages, output="Done.")

    call = {"id": "c1", "function": {"name": "get_order", "arguments": "{}"}}
    turns = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "c1", "content": "ok"}]
    with spanloop.context(session_id="s"):
        complete([{"role": "user", "content": "Hi"}] * 200 + turns)
    attributes = spans[0].attributes
    assert spans[0].name == "chat small"
    assert {key: value for key, value in attributes.items() if key.startswith("gen_ai") and "messages" not in key} == {
        "gen_ai.operation.name": "chat",
        "gen_ai.conversation.id": "s",
        "gen_ai.provider.name": "acme",
        "gen_ai.request.model": "small",
        "gen_ai.response.model": "small-0601",
        "gen_ai.response.id": "r1",
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 0,
        "gen_ai.usage.cache_read.input_tokens": 4,
    }
    assert json.loads(attributes["gen_ai.input.messages"])[199:] == [
        {"role": "user", "parts": [{"type": "text", "content": "Hi"}]},
        {"role": "assistant", "parts": [{"type": "tool_call", "id": "c1", "name": "get_order", "arguments": "{}"}]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "ok"}]},
    ]
    assert json.loads(attributes["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "Done."}]}
    ]


def test_retriever_reports_documents(spans):
    @spanloop.retriever
    def by_hand(query):
        spanloop.current_span().set_documents([{"id": "d"}])
        return ["ignored"]

    spanloop.retriever(lambda query: ["plain", {"id": 1, "text": "t"}, ({"page_content": "p"}, 0.5)])("q")
    by_hand("q")
    assert [json.loads(span.attributes["gen_ai.retrieval.documents"]) for span in spans] == [
        [{"content": "plain"}, {"id": 1, "content": "t"}, {"content": "p", "score": 0.5}],
        [{"id": "d"}],
    ]


def test_the_span_is_opentelemetrys_current_span(spans):
    @spanloop.step
    def work():
        span = trace.get_current_span()
        assert span is spanloop.current_span() and span.is_recording()
        sizes = [1, 2]
        span.set_attributes({"sizes": sizes, "nested": {"a": 1}, "nothing": None})
        sizes.append(3)
        span.add_event("retry", {"attempt": 2})
        span.add_link(span.get_span_context())
        span.update_name("renamed")
        span.set_status(StatusCode.ERROR, "soft failure")
        span.set_output("chosen")
        with trace.get_tracer("other").start_as_current_span("theirs"):
            assert spanloop.current_span() is span
            get_order("A")
        return span

    work().set_attribute("late", 1)
    tool, theirs, ours = spans
    assert (tool.parent_id, theirs.parent_id) == (theirs.span_id, ours.span_id)
    assert (ours.name, ours.output, ours.status.description) == ("renamed", "chosen", "soft failure")
    assert (ours.attributes["sizes"], ours.attributes["nested"]) == ((1, 2), '{"a":1}')
    assert not {"late", "nothing"} & set(ours.attributes)
    assert (ours.events[0].attributes, len(ours.links)) == ({"attempt": 2}, 1)


def test_a_fault_in_the_sdk_is_logged_once_and_contained(spans, monkeypatch, caplog):
    monkeypatch.setattr("spanloop._guard.strict", False)
    monkeypatch.setattr("spanloop._traced.start", lambda *_: 1 / 0)
    assert [get_order("A"), get_order("B")] == [{"id": "A"}, {"id": "B"}]
    assert caplog.text.count("spanloop failed while starting a span") == 1


def test_schemas_and_dependencies_are_unchanged(spans):
    fastapi = pytest.importorskip("fastapi")
    from fastapi.testclient import TestClient

    def build(decorate):
        @decorate
        def database():
            yield "db"

        @decorate
        async def order(order_id: "int", note: "typing.Optional[str]" = None, db=fastapi.Depends(database)):  # noqa: B008, UP045
            return [order_id, db]

        app = fastapi.FastAPI()
        app.get("/orders/{order_id}")(order)
        return app

    assert build(spanloop.step).openapi() == build(lambda function: function).openapi()
    assert TestClient(build(spanloop.step)).get("/orders/7").json() == [7, "db"]
    assert {"database", "order"} <= {span.name for span in spans}


def test_a_span_answers_everything_that_opentelemetry_lets_one_ask(spans):
    with spanloop.span("outer"), spanloop.span("inner") as span:
        span.set_attributes(None)
        span.set_attribute("rows", 3)
        readable = [name for name in dir(ReadableSpan) if not name.startswith("_")]
        assert isinstance(span, ReadableSpan) and len([getattr(span, name) for name in readable]) > 15
        described = json.loads(span.to_json())
    assert (described["name"], described["attributes"]["rows"]) == ("inner", 3)
    assert described["parent_id"] == f"0x{spans[1].span_id}"
