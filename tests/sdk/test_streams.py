import asyncio
import gc
import inspect
from contextlib import contextmanager, nullcontext

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import spanloop
from spanloop import testing


@spanloop.tool
def lookup():
    return 1


def by_name(spans):
    return {span.name.removeprefix("execute_tool "): span for span in spans}


def test_only_the_generators_own_work_is_its_child(spans):
    @spanloop.step
    def words():
        yield "a"
        with spanloop.span("inner"):
            yield "b"
            lookup()

    for word in words():
        with spanloop.span(f"consume {word}"):
            pass
    named = by_name(spans)
    assert named["words"].output == "ab"
    assert named["consume a"].parent_id is named["consume b"].parent_id is None
    assert (named["lookup"].parent_id, named["inner"].parent_id) == (named["inner"].span_id, named["words"].span_id)


def _drive(generator, moves, log):
    for move in moves:
        try:
            if move == "close":
                log.append(generator.close())
            else:
                log.append(generator.throw(move()) if callable(move) else generator.send(move))
        except BaseException as error:
            log.append((type(error), error.args))
    return log


async def _drive_async(generator, moves, log):
    for move in moves:
        try:
            if move == "close":
                log.append(await generator.aclose())
            else:
                log.append(await (generator.athrow(move()) if callable(move) else generator.asend(move)))
        except BaseException as error:
            log.append((type(error), error.args))
    await generator.aclose()
    return log


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([None, None, 7, KeyError, ValueError, "close"]), max_size=7), st.booleans())
def test_generators_behave_as_they_do_undecorated(moves, tracing):
    def echo(log):
        try:
            for turn in range(3):
                try:
                    log.append((yield turn))
                except KeyError:
                    log.append("caught")
            return "done"
        finally:
            log.append("finally")

    async def echo_async(log):
        try:
            for turn in range(3):
                try:
                    log.append((yield turn))
                except KeyError:
                    log.append("caught")
        finally:
            await asyncio.sleep(0)
            log.append("finally")

    def logs(decorate):
        first, second = [], []
        _drive(decorate(echo)(first), moves, first)
        return first, asyncio.run(_drive_async(decorate(echo_async)(second), moves, second))

    with testing.capture() if tracing else nullcontext():
        assert logs(spanloop.step) == logs(lambda function: function)


def test_leaving_early_ends_the_span_once_with_partial_output(spans):
    cleaned = []

    @spanloop.step
    def numbers():
        try:
            yield from range(5)
        finally:
            cleaned.append(lookup())

    for _ in numbers():
        break
    numbers()  # never started
    gc.collect()
    lookup()
    cleanup, stream, later = spans
    assert (stream.output, stream.attributes["spanloop.ending"], stream.status.is_ok) == ([0], "closed_early", True)
    assert (cleaned, cleanup.parent_id, later.parent_id) == ([1], stream.span_id, None)


def test_a_failing_generator_keeps_what_it_gave(spans):
    @spanloop.tool
    def lines():
        yield "a"
        yield "b"
        raise OSError

    with pytest.raises(OSError):
        list(lines())
    assert (spans[0].output, spans[0].attributes["error.type"]) == (["a", "b"], "OSError")


def test_an_async_generator_closed_from_another_task(spans):
    @spanloop.step
    async def tokens():
        with spanloop.context(user_id="inside"), spanloop.span("inner"):
            yield "a"
            yield "b"

    async def main():
        stream = tokens()

        async def first():
            return await anext(stream)

        async def close():
            await stream.aclose()
            lookup()

        await asyncio.create_task(first())
        await asyncio.create_task(close())

    asyncio.run(main())
    inner, stream, later = spans
    assert inner.attributes["spanloop.ending"] == stream.attributes["spanloop.ending"] == "closed_early"
    assert later.parent_id is None and "user.id" not in later.attributes


def test_a_cancelled_async_generator(spans):
    @spanloop.step
    async def tokens():
        yield "a"
        asyncio.current_task().cancel()
        await asyncio.sleep(60)

    async def main():
        return [token async for token in tokens()]

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert (spans[0].output, spans[0].attributes["spanloop.ending"]) == ("a", "cancelled")


def test_the_event_loop_closes_a_forgotten_generator_once(spans, caplog):
    kept, cleaned = [], []

    @spanloop.step
    async def tokens():
        try:
            yield "a"
        finally:
            await asyncio.sleep(0.01)
            cleaned.append(True)

    async def main():
        kept.append(tokens())
        await anext(kept[0])

    asyncio.run(main())
    assert (cleaned, len(spans), caplog.text) == ([True], 1, "")


def test_a_block_in_an_undecorated_generator_does_not_upset_whoever_closes_it(spans):
    def plain():
        with spanloop.span("abandoned"):
            yield

    generator = plain()
    with spanloop.span("first"):
        next(generator)
    with spanloop.span("second"):
        generator.close()
        lookup()
    assert by_name(spans)["lookup"].parent_id == by_name(spans)["second"].span_id


@pytest.mark.parametrize("capture", [True, False])
def test_a_returned_generator_keeps_its_span_open(spans, capture):
    @spanloop.step(capture=capture)
    def answer():
        return (str(lookup()) for _ in range(2))

    stream = answer()
    assert inspect.isgenerator(stream) and not spans
    assert list(stream) == ["1", "1"]
    assert [span.parent_id for span in spans] == [spans[2].span_id] * 2 + [None]
    assert spans[2].output == ("11" if capture else None)


def test_an_async_generator_returned_by_a_coroutine(spans):
    async def tokens():
        yield lookup()

    @spanloop.step
    async def answer():
        return tokens()

    async def main():
        return [token async for token in await answer()]

    assert asyncio.run(main()) == [1]
    assert (spans[0].parent_id, spans[1].output) == (spans[1].span_id, [1])


def test_a_returned_generator_that_others_hold_is_left_alone(spans):
    shared = (n for n in range(3))
    assert spanloop.step(lambda: shared)() is shared
    assert spanloop.step(lambda given: given)(shared) is shared
    assert (list(shared), len(spans)) == ([0, 1, 2], 2)


def test_a_generator_that_the_function_also_keeps_survives_its_caller_dropping_it(spans):
    kept = []

    def start():
        kept.append(n for n in range(3))
        return kept[-1]

    async def start_async():
        return start()

    assert next(spanloop.step(start)()) == next(asyncio.run(spanloop.step(start_async)())) == 0
    assert [list(generator) for generator in kept] == [[1, 2], [1, 2]]


def test_a_returned_generator_that_is_dropped_leaves_nothing_open(spans):
    spanloop.step(lambda: (n for n in range(3)))()
    assert spans[0].attributes["spanloop.ending"] == "closed_early"


@pytest.mark.filterwarnings("error")
def test_a_returned_coroutine(spans):
    async def fetch():
        return lookup()

    behind_a_sync_decorator = spanloop.step(lambda: fetch())
    assert asyncio.run(behind_a_sync_decorator()) == 1
    behind_a_sync_decorator().close()
    gc.collect()
    assert (spans[0].parent_id, spans[1].output) == (spans[1].span_id, 1)
    assert spans[2].attributes["spanloop.ending"] == "closed_early"


def test_an_endless_stream_is_buffered_up_to_the_budget(spans):
    @spanloop.step
    def flood():
        yield from ("word " * 200 for _ in range(5000))

    assert sum(map(len, flood())) == 5_000_000
    assert len(spans[0].output) <= 256 * 1024 and spans[0].output.endswith("[CUT]")
    assert spans[0].attributes["spanloop.output.cut"] is True


def test_a_generator_under_contextmanager(spans):
    @contextmanager
    @spanloop.step
    def transaction():
        yield "tx"

    error = KeyError()
    with pytest.raises(KeyError) as caught, transaction():
        raise error
    assert caught.value is error and len(spans) == 1


@pytest.mark.parametrize("capture", [True, False])
def test_a_streaming_response(spans, capture):
    fastapi = pytest.importorskip("fastapi")
    from fastapi.responses import StreamingResponse
    from fastapi.testclient import TestClient

    app = fastapi.FastAPI()

    @app.get("/")
    @spanloop.step(capture=capture)
    def route():
        return StreamingResponse(str(lookup()) for _ in range(2))

    assert TestClient(app).get("/").text == "11"
    named = by_name(spans)
    assert named["lookup"].parent_id == named["route"].span_id
    assert named["lookup"].end_time <= named["route"].end_time
    assert named["route"].output == ("11" if capture else None)
