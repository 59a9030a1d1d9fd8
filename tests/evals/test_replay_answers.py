"""What answers a call that the recording lacks, recorded model replies, and what the report says of both."""

import asyncio
import json
from dataclasses import dataclass

import httpx
import pytest
from anthropic import Anthropic
from openai import OpenAI

import spanloop
from spanloop_evals import Case, Replay, check, check_async, checks, compare, run_experiment
from spanloop_evals._cases import case_from_trace, dump_cases, read_cases
from spanloop_evals._experiments import remember_dataset
from tests.evals.recorded import traced
from tests.scripted_model import Reply, ScriptedModel
from tests.sdk.sink import refusing_socket


@spanloop.tool(read_only=True)
def get_stock(sku):
    raise AssertionError("it must not run")


@dataclass
class Receipt:
    sku: str
    receipt_id: str
    count: int


@spanloop.tool
def reserve(sku) -> Receipt:
    raise AssertionError("it must not run")


def passes(output):
    return True


def case(id, at=None, *calls, sku="A"):
    recorded = [{"name": name, "arguments": {"sku": sku}, "result": result} for name, result in calls]
    return Case(id=id, input=sku, recorded_tools=recorded, source={"start_ns": at})


def outputs(report):
    return {trial.case_id: trial.output for trial in report.run.trials}


RECEIPT = {"sku": "B", "receipt_id": "another customer's", "count": 1}


def test_a_read_is_borrowed_from_the_nearest_case_that_had_not_written():
    cases = [
        case("early", 100, ("get_stock", 1)),
        case("late", 900, ("get_stock", 9)),
        case("wrote first", 801, ("reserve", RECEIPT), ("get_stock", 0)),
        case("lacking", 800),
    ]
    report = run_experiment(cases, lambda sku: get_stock(sku), passes, replay=Replay(borrow=True))
    assert outputs(report) == {"early": 1, "late": 9, "wrote first": 0, "lacking": 9}
    assert report.answers == {"recording": 3, "borrowed": 1}
    assert "Tool calls: 3 from the recording, 1 borrowed from other cases" in str(report)
    assert "rests on borrowed answers in 1 trial" in report.notes[0]
    assert "rests on borrowed answers in 2 trials" in compare(report, report).reason

    assert (
        run_experiment(cases, lambda sku: get_stock(sku), passes, replay=Replay(borrow=["other"])).outcomes[
            "unreplayable"
        ]
        == 1
    )
    assert (
        run_experiment(cases[2:], lambda sku: reserve(sku), passes, replay=Replay(borrow=True)).outcomes["unreplayable"]
        == 1
    )
    remember_dataset(cases)  # as the pytest plugin does
    check(cases[-1], lambda sku: get_stock(sku), lambda output: output == 9, replay=Replay(borrow=True))


def test_a_captured_write_gets_a_result_of_its_type_and_evaluators_see_the_attempt():
    cases = [case("recorded", None, ("reserve", RECEIPT), sku="B"), case("new")]
    forbidden = checks.forbidden_tools(["reserve"])
    report = run_experiment(cases, lambda sku: vars(reserve(sku)), forbidden, replay=Replay(writes="capture"))
    assert outputs(report)["new"] == {"sku": "A", "receipt_id": "stand-in", "count": 1}
    assert (report.outcomes["fail"], report.answers) == (2, {"recording": 1, "captured": 1})
    with pytest.raises(ValueError, match="writes is 'refuse' or 'capture', not 'run'"):
        Replay(writes="run")


def test_the_report_says_how_many_trials_each_flag_would_save():
    def answer(sku):
        return get_stock("A") if sku != "W" else reserve(sku).sku

    cases = [
        case("lender", None, ("get_stock", 1)),
        case("one"),
        case("two", None, ("get_stock", 2), sku="B"),
        case("write", sku="W"),
    ]
    report = run_experiment(cases, answer, passes, replay=True)
    assert report.remedies == {"--borrow": 2, "--live-reads": 2, "--match get_stock": 1, "--writes capture": 1}
    assert any("--borrow would save 2 trials" in note for note in report.notes)
    assert run_experiment(cases, answer, passes, replay=Replay(borrow=True)).outcomes["unreplayable"] == 1


def test_a_recording_that_holds_an_injected_argument_still_matches():
    @spanloop.tool
    def cancel(sku, config: "RunnableConfig"):  # noqa: F821
        raise AssertionError("it must not run")

    old = Case(
        input="A", recorded_tools=[{"name": "cancel", "arguments": {"sku": "A", "config": {"run": 1}}, "result": 1}]
    )
    assert run_experiment([old], lambda sku: cancel(sku, {"run": 2}), passes, replay=True).passed


def test_a_retriever_answers_from_the_case_and_runs_where_the_case_has_nothing_of_it():
    index = ["Returns are free."]
    search = spanloop.retriever(lambda query: list(index), name="search")
    answer = spanloop.agent(lambda question: search(question)[0])
    recorded = case_from_trace(traced(answer, "Returns?"))
    index[0] = "Returns cost $5."
    report = run_experiment([recorded, Case(id="written", input="Returns?")], answer, passes, replay=True)
    assert outputs(report) == {recorded.id: "Returns are free.", "written": "Returns cost $5."}


def test_init_names_the_tools_that_only_read():
    look = spanloop.tool(lambda: "seen", name="look")
    with refusing_socket() as nowhere:
        spanloop.init(endpoint=f"http://127.0.0.1:{nowhere.getsockname()[1]}", read_only_tools=["look"])
        try:
            assert traced(spanloop.agent(lambda: look())).tool_calls[0].read_only
            assert run_experiment([Case(input={})], lambda: look(), passes, replay=Replay(live_reads=True)).passed
        finally:
            spanloop.shutdown()


@pytest.fixture
def chat():
    """An agent that remembers nothing itself, its model, and the case of a conversation of two turns."""
    with ScriptedModel(Reply("Which order?"), Reply("It is lost."), Reply("It ships today.")) as model:

        @spanloop.agent
        def answer(question, prompt="Help."):
            messages = [{"role": "system", "content": prompt}, {"role": "user", "content": question}]
            with OpenAI(base_url=model.base_url, api_key="none") as client:
                return client.chat.completions.create(model="m", messages=messages).choices[0].message.content

        first, second = traced(answer, "Where is it?"), traced(answer, "A-7")
        yield answer, model, case_from_trace(second, earlier=[first])


def test_earlier_turns_are_pinned_and_the_last_goes_to_the_model(chat):
    answer, model, recorded = chat
    said = lambda session: [turn.output for turn in session.traces] == ["Which order?", "It ships today."]  # noqa: E731
    conversation = recorded.model_copy(update={"source": None})
    assert run_experiment([conversation], answer, said, replay=Replay(models="earlier-turns")).passed
    assert len(model.requests) == 3


@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_recorded_replies_last_through_a_file_and_a_changed_request_is_reported(chat, tmp_path, format):
    answer, model, recorded = chat
    (path := tmp_path / f"cases.{format}").write_bytes(dump_cases([recorded], format))
    assert read_cases(path) == [recorded]
    report = run_experiment(
        path, lambda question: answer(question, "Be brief."), passes, replay=Replay(models="recorded")
    )
    assert (outputs(report), len(model.requests)) == ({recorded.id: "It is lost."}, 2)
    assert any("model call 1 differs in its system prompt." in note for note in report.notes)

    twice = lambda question: answer(question) + answer(question)  # noqa: E731
    (trial,) = run_experiment(path, twice, passes, replay=Replay(models="recorded")).run.trials
    assert trial.outcome == "unreplayable" and "no more replies for turn 1" in trial.reason


def with_anthropic(url, stream):
    with Anthropic(base_url=url) as client:
        request = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
        if stream:
            with client.messages.stream(**request) as events:
                text, call = events.get_final_message().content
        else:
            text, call = client.messages.create(**request).content
    return [text.text, call.name, call.input]


def with_responses(url, stream):
    with OpenAI(base_url=url) as client:
        if stream:
            with client.responses.stream(model="m", input="Hi") as events:
                response = events.get_final_response()
        else:
            response = client.responses.create(model="m", input="Hi")
    return [response.output_text, response.output[1].name, json.loads(response.output[1].arguments)]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("ask", [with_anthropic, with_responses])
def test_each_client_takes_a_recorded_reply_with_no_key_and_no_network(ask, stream, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    reply = {"content": "Let me look.", "tool_calls": [{"id": "c1", "name": "find", "arguments": {"sku": "é"}}]}
    with refusing_socket() as nowhere:
        url = f"http://127.0.0.1:{nowhere.getsockname()[1]}"
        recorded = Case(id="c", input=url, recorded_run={"replies": [reply]})
        report = run_experiment([recorded], lambda url: ask(url, stream), passes, replay=Replay(models="recorded"))
    assert outputs(report) == {"c": ["Let me look.", "find", {"sku": "é"}]}, report.run.trials[0].reason


def test_an_agent_that_takes_its_whole_history_runs_only_its_last_turn():
    stock, turns_run = [5, 4], []
    count = spanloop.tool(lambda: stock.pop(0), name="count_stock", read_only=True)

    @spanloop.agent
    def chat(messages):
        turns_run.append(len(messages))
        return count()

    said = [{"role": role, "content": "Well?"} for role in ("user", "assistant", "user")]
    first = traced(chat, said[:1])
    recorded = case_from_trace(traced(chat, said), earlier=[first])
    turns_run.clear()
    assert run_experiment([recorded], chat, lambda output: output == 4, replay=True).passed and turns_run == [3]


def test_an_async_agent_with_a_client_of_its_module_passes_every_check():
    with ScriptedModel(Reply("Today.")) as model:
        client = httpx.AsyncClient(base_url=model.base_url)

        async def answer(question):
            if question == "close":
                return await client.aclose() or "Closed."
            return (await client.post("/chat/completions", json={"messages": []})).json()["choices"]

        for question in ("a", "b", "c", "d", "close"):
            check({"input": question}, answer, passes)


def test_check_async_runs_on_the_callers_loop():
    async def test():
        loop = asyncio.get_running_loop()

        async def answer(question):
            return asyncio.get_running_loop() is loop

        assert (await check_async({"input": ""}, answer, lambda output: output)).passed
        with pytest.raises(AssertionError, match="1 trial failed"):
            await check_async({"input": ""}, answer, lambda output: not output)

    asyncio.run(test())
