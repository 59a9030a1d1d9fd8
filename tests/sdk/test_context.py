import asyncio
import contextvars
import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import propagate, trace

import spanloop
from spanloop._listen import listening
from spanloop._scope import origin
from tests.sdk.sink import run

PARENT = {"Traceparent": f"00-{'a' * 32}-{'b' * 16}-00"}  # not sampled


@spanloop.tool
def lookup(_=None):
    return spanloop.current_span().trace_id


def test_blocks_nest_and_reach_other_libraries(spans):
    with spanloop.context(session_id="s", user_id=1, tags=["a"], metadata={"prompt": "v1", "arm": "x"}):
        with spanloop.context(user_id=2, tags="vip", metadata={"prompt": "v2"}), origin("judge"):
            lookup()
            trace.get_tracer("other").start_span("theirs").end()
        lookup()
    lookup()
    inner = {
        "gen_ai.conversation.id": "s",
        "user.id": "2",
        "spanloop.tags": ("a", "vip"),
        "spanloop.metadata": '{"prompt":"v2","arm":"x"}',
        "spanloop.origin": "judge",
    }
    assert inner.items() <= spans[0].attributes.items() and dict(spans[1].attributes) == inner
    assert [span.attributes.get("user.id") for span in spans[2:]] == ["1", None]


def test_concurrent_tasks_keep_their_own_context(spans):
    async def request(user):
        with spanloop.context(user_id=user), spanloop.span(user):
            await asyncio.sleep(0)
            await asyncio.get_running_loop().run_in_executor(None, lookup, user)

    async def main():
        await asyncio.gather(*map(request, "abc"))

    asyncio.run(main())
    names = {span.span_id: span.name for span in spans}
    tools = [span for span in spans if span.parent_id]
    assert sorted((s.input["_"], s.attributes["user.id"], names[s.parent_id]) for s in tools) == [
        (u,) * 3 for u in "abc"
    ]


def test_a_pool_follows_each_job_and_carries_nothing_else(spans):
    own = contextvars.ContextVar("own", default="unset")
    own.set("set")
    with ThreadPoolExecutor(1) as pool:
        with spanloop.span("request") as span:
            assert set(pool.map(lookup, range(3))) == {span.trace_id}
            assert pool.submit(own.get).result() == "unset"
            assert pool.submit(dict, function=1, context=2, self=3).result() == {"function": 1, "context": 2, "self": 3}
        assert pool.submit(lookup).result() != span.trace_id


def test_carry_takes_the_context_to_threads_and_later_streams(spans):
    async def later():
        return lookup()

    with spanloop.context(user_id="u"), spanloop.span("request") as span:
        job, coroutine, stream = spanloop.carry(lookup), spanloop.carry(later), spanloop.carry(lookup() for _ in "a")
    threads = [threading.Thread(target=job) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [asyncio.run(coroutine()), *stream] == [span.trace_id] * 2
    assert [(child.parent_id, child.attributes["user.id"]) for child in spans[1:]] == [(span.span_id, "u")] * 4


def test_a_handoff_to_another_process_is_one_trace(sink, tmp_path):
    spanloop.init(service="front", endpoint=sink.url)
    with spanloop.context(session_id="s 1,é", user_id="u", tags=["a,b"]), spanloop.span("triage") as span:
        headers, standard = spanloop.headers(), {}
        propagate.inject(standard)
    assert standard == {"traceparent": headers["traceparent"]}  # no user id goes to third parties unasked
    program = f"""
        spanloop.init(service="back")
        with spanloop.context(headers={headers!r}), spanloop.span("refund"):
            pass
    """
    run(program, sink.url, tmp_path)
    refund = sink.span("refund")
    assert (refund.trace_id, refund.parent_id, refund.resource["service.name"]) == (span.trace_id, span.span_id, "back")
    assert {"gen_ai.conversation.id": "s 1,é", "user.id": "u"}.items() <= refund.attributes.items()
    assert refund.attributes["spanloop.tags"] == ["a,b"]


def test_an_unsampled_caller_drops_nothing(spans):
    with spanloop.context(headers=PARENT), trace.get_tracer("other").start_as_current_span("theirs"):
        lookup()
    assert [span.trace_id for span in spans] == ["a" * 32] * 2


def test_bad_headers_start_a_new_trace(spans):
    with spanloop.context(headers={"traceparent": "nonsense", "baggage": "spanloop.tags={,,="}, user_id="u"):
        lookup()
    assert spans[0].parent_id is None and spans[0].attributes["user.id"] == "u"


def test_a_listener_hears_only_while_it_listens(sink):
    heard = []
    spanloop.init(endpoint=sink.url)
    with listening(heard.append):
        trace_id = lookup()
    lookup()
    assert spanloop.flush(30) and [span.trace_id for span in heard] == [trace_id] and len(sink.spans()) == 2


def test_feedback_is_a_trace_of_its_own(sink, caplog):
    spanloop.init(endpoint=sink.url)
    with spanloop.context(user_id="u"), spanloop.span("request") as span:
        spanloop.feedback("A" * 32, passed=False, comment="wrong order")
    spanloop.feedback("not an id", passed=True)
    spanloop.feedback("a" * 32, passed="false")
    assert spanloop.flush(30) and caplog.text.count("feedback was ignored") == 2
    sent = sink.span("feedback")
    assert sent.parent_id is None and sent.trace_id not in (span.trace_id, "a" * 32)
    assert sent.attributes == {
        "spanloop.feedback.trace_id": "a" * 32,
        "spanloop.feedback.passed": False,
        "spanloop.feedback.comment": "wrong order",
        "spanloop.trace.spans": 1,
        "user.id": "u",
    }


def assign(test, arms, units=4000):
    return [spanloop.variant(test, arms, unit=unit) for unit in range(units)]


def test_assignment_never_changes():
    assert (
        "".join(assign("prompt", ["a", "b"], 24))
        == "".join(assign("prompt", ["b", "a"], 24))
        == "bbbabbabababbbabbaabbaaa"
    )


def test_arms_get_their_shares_independently_in_each_test():
    first, second = assign("one", {"a": 7, "b": 2, "c": 1, "off": 0}), assign("two", ["x", "y"])
    counts = Counter(zip(first, second, strict=True))
    expected = {(arm, other): 2000 * share for arm, share in {"a": 0.7, "b": 0.2, "c": 0.1}.items() for other in "xy"}
    assert set(counts) == set(expected)
    assert sum((counts[cell] - mean) ** 2 / mean for cell, mean in expected.items()) < 15.09  # chi-square, 5 df, 1%


def test_raising_a_weight_moves_units_only_to_that_arm():
    before, after = assign("t", {"a": 1, "b": 1, "c": 1}, 500), assign("t", {"a": 1, "b": 3, "c": 1}, 500)
    assert {new for old, new in zip(before, after, strict=True) if old != new} == {"b"}


def test_variants_are_recorded_on_the_span_or_the_block(spans, caplog):
    with spanloop.span("inside"):
        arm = spanloop.variant("prompt", {"a": 3, "b": 1}, unit=7)
        spanloop.variant("model", ["m"], unit="u")
    with spanloop.context(user_id="u"):
        spanloop.variant("model", ["m"], unit="u")
        lookup()
    spanloop.variant("model", ["m"], unit="u")
    lookup()
    model = {"model": ["m", "u", {"m": 1}]}
    assert [json.loads(span.attributes.get("spanloop.variants", "null")) for span in spans] == [
        {"prompt": [arm, "7", {"a": 0.75, "b": 0.25}], **model},
        model,
        None,
    ]
    assert "was not recorded" in caplog.text


@pytest.mark.parametrize(
    ("arms", "unit"),
    [([], 1), ("ab", 1), (["a", "a"], 1), ({"a": -1, "b": 2}, 1), ({"a": float("nan")}, 1), (["a"], None)],
)
def test_a_bad_test_is_refused(arms, unit):
    with pytest.raises(ValueError, match=r"arms|unit"):
        spanloop.variant("t", arms, unit=unit)
