"""An agent that repeats its whole history in each call: kept once, given back exactly, searched, and deleted."""

import base64
import itertools
import json
import pickle
import random
import re
import string

import pytest

from spanloop_collector.ingest.otlp import decode
from spanloop_collector.services import stored_traces
from spanloop_collector.store.admin.deletions import expire
from spanloop_collector.store.traces import spans
from spanloop_evals._data import POSSIBLE_CUT, split_pieces
from spanloop_evals._traces import large_spans, read_trace
from tests.collector.online import rig
from tests.collector.test_deletion import DAY_NS, tables_holding, write_aged
from tests.harness import new_trace_id, request, span, wait_for


def prose(rng, size):
    return "".join(rng.choices(string.ascii_letters + '     \n",退款é', k=size))


def as_genai(history):
    messages = [{"role": role, "parts": [{"type": "text", "content": text}]} for role, text in history]
    return {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(messages)}


def as_openinference(history):
    flat = {
        f"llm.input_messages.{at}.message.{key}": value
        for at, message in enumerate(history)
        for key, value in zip(("role", "content"), message, strict=True)
    }
    return {"openinference.span.kind": "LLM", **flat}


def as_one_prompt(history):
    return {"gen_ai.operation.name": "text_completion", "gen_ai.prompt": "\n".join(text for _, text in history)}


def long_trace(trace_id, dialect=as_genai, calls=40, seed=0, session=None, output="bad"):
    rng = random.Random(seed)
    history, made = [("system", prose(rng, 20_000)), ("user", base64.b64encode(rng.randbytes(30_000)).decode())], []
    for number in range(calls):
        varying = {"gen_ai.response.id": "r" * rng.randrange(20, 200) + str(number)}
        made.append(span(trace_id, 2 + 2 * number, 1, "chat", varying | dialect(history)))
        history.append(("user", prose(rng, 1500)))
        made.append(rig.tool(trace_id, 3 + 2 * number, result=history[-1][1]))
    return [*made, rig.agent(trace_id, output, session)], history


def stored_bytes(store, table, column):
    return store.query(f"SELECT sum(length({column})) AS size FROM {table}")[0]["size"]


@pytest.mark.parametrize("seed", range(20))
def test_pieces_join_to_the_text_and_are_cut_only_where_a_search_expects(seed):
    rng = random.Random(seed)
    text = json.dumps([prose(rng, int(rng.paretovariate(0.5)) % 90_000) for _ in range(60)], ensure_ascii=seed % 2)
    text = text.replace('\\",', "") if seed % 3 else text
    pieces = [piece.decode() for piece in split_pieces(text.encode())]
    assert "".join(pieces) == text
    assert all(POSSIBLE_CUT.match(one[-1] + other[0], 1) for one, other in itertools.pairwise(pieces))


@pytest.mark.parametrize("dialect", [as_genai, as_openinference, as_one_prompt])
def test_a_history_is_stored_once_and_comes_back_as_it_was_sent(module_api, dialect, monkeypatch):
    api, (sent, _) = module_api, long_trace(trace_id := new_trace_id(), dialect)
    before = stored_bytes(api.store, "contents", "text") + stored_bytes(api.store, "spans", "attribute_values")
    for first in range(0, len(sent), 20):
        api.send(*sent[first : first + 20])
    after = stored_bytes(api.store, "contents", "text") + stored_bytes(api.store, "spans", "attribute_values")
    assert after - before < len(request(sent)) / 4  # before compression

    monkeypatch.setattr(spans, "QUERY_BYTES", 2**20)  # so that it is read in several parts
    packed, answered = spans.get_trace(api.store, "default", trace_id), api.get(f"/traces/{trace_id}")
    monkeypatch.setattr(large_spans, "_PLAIN_BYTES", 2**40)
    plain = read_trace(decode(request(sent), json=False).spans)
    assert [each["attributes"] for each in answered["spans"]] == [each.attributes for each in plain.spans]
    in_evaluator = pickle.loads(pickled := pickle.dumps(packed))
    assert list(map(large_spans.whole_span, in_evaluator.spans)) == plain.spans
    assert len(pickled) < len(pickle.dumps(plain)) / 2


def test_search_finds_text_in_pieces_and_across_their_cuts(module_api):
    sent, history = long_trace(trace_id := new_trace_id(), seed=1)
    module_api.send(*sent[-3:-2], sent[-1], service=trace_id)
    pieces = module_api.store.query("SELECT text FROM contents WHERE trace_id = {id:String}", id=trace_id)
    whole = json.dumps(list(decode(request(sent[-3:-2]), json=False).spans[0].attributes.values()), separators=",:")
    cuts = [whole.index(row["text"]) for row in pieces if row["text"] in whole]
    across = [whole[at - 15 : at + 15] for at in cuts if at > 100][:3]
    assert len(across) == 3
    for text in [history[0][1][5000:5040].strip(), history[5][1][:60].upper().strip(), *across]:
        assert [each["trace_id"] for each in module_api.get("/traces", q=text, service=trace_id)["items"]] == [
            trace_id
        ], text
    assert module_api.get("/traces", q=f"{across[0][:15]}, no such text")["items"] == []


@pytest.mark.parametrize("text", ["Zanzibar", "anzib", "退款申请", "款申", "款", "ΟΔΟΣ", "Émile", "b ñ"])
def test_the_text_index_finds_what_a_scan_does(module_api, text):
    said = {"said": "To Zanzibar: 我的退款申请被拒绝了, οδοσ ΟΔΟΣΗ émile b ñ"}
    values = [said["said"], json.dumps(said), json.dumps(said, ensure_ascii=False), "nothing"]
    ids, service = [new_trace_id() for _ in values], new_trace_id()
    for id, value in zip(ids, values, strict=True):
        module_api.send(span(id, attributes={"input.value": value}), service=service)
    before = {each["trace_id"] for each in module_api.get("/traces", q=text, service=service)["items"]}
    module_api.store.command(f"OPTIMIZE TABLE {module_api.store.location.physical('spans')} FINAL")
    assert before == {each["trace_id"] for each in module_api.get("/traces", q=text, service=service)["items"]}
    assert before == set(ids[:3])


def test_a_page_sends_what_it_shows_and_the_rest_on_request(module_api):
    sent, history = long_trace(trace_id := new_trace_id(), seed=2)
    history[20] = ("user", "A needle in the middle.")
    module_api.send(*sent, span(trace_id, 999, 1, "chat", as_genai(history)))
    page = module_api.http.get(f"/traces/{trace_id}").text
    assert "A needle" not in page
    links = [link.replace("&amp;", "&") for link in re.findall(r'<a href="([^"]+)" data-fold>', page)]
    assert sum("A needle in the middle." in module_api.http.get(link).text for link in links) == 2  # and in attributes
    assert module_api.http.get(f"/traces/{trace_id}?fold=0123").status_code == 404


def test_a_list_cuts_a_huge_input_and_the_trace_has_it_whole(module_api):
    given = {"question": "What is this?", "image": "A" * 2_000_000}
    module_api.send(rig.agent(id := new_trace_id(), attributes={"spanloop.input": json.dumps(given)}), service=id)
    (item,) = module_api.get("/traces", service=id)["items"]
    assert (item["cut"], item["input"]["question"]) == (True, "What is this?") and len(json.dumps(item)) < 100_000
    assert module_api.get(f"/traces/{id}")["input"] == given


def test_a_large_resource_is_stored_once_and_goes_with_its_last_trace(api):
    ids, big = [new_trace_id() for _ in range(50)], "canary " + prose(random.Random(0), 100_000)
    api.send(*map(span, ids), big=big)
    assert stored_bytes(api.store, "contents", "text") + stored_bytes(api.store, "spans", "resource") < 150_000
    api.post("/deletions", {"trace_ids": ids[1:]})
    assert api.get(f"/traces/{ids[0]}")["spans"][0]["resource"]["big"] == big
    api.post("/deletions", {"trace_ids": ids[:1]})
    assert tables_holding(api.store, "canary") == set()


def test_retention_keeps_the_pieces_that_a_later_span_needs(api):
    gone, kept = new_trace_id(), new_trace_id()
    text = {id: {"input.value": f"canary-{id} " * 1000} for id in (gone, kept)}
    write_aged(api.store, 12, span(gone, attributes=text[gone]), span(kept, 2, 1, attributes=text[kept]))
    write_aged(api.store, 9, span(kept, attributes=text[kept]))
    expire(api.store, span(kept).start_time_unix_nano - 10 * DAY_NS)
    assert tables_holding(api.store, gone) == set()
    assert [each["attributes"] for each in api.get(f"/traces/{kept}")["spans"]] == [text[kept]] * 2


def test_a_sessions_cases_hold_each_turn_once_and_a_purge_takes_only_its_own(api):
    ids, histories = [new_trace_id() for _ in range(6)], []
    for seed, id in enumerate(ids):
        sent, history = long_trace(id, calls=20, seed=seed, session="s")
        histories.append(history)
        api.send(*sent[1::2], sent[-1])
        api.post("/datasets/long/traces", {"trace_ids": [id]})
    cases = {case["id"]: case for case in rig.cases(api, "long")}
    results = [text for history in histories for _, text in history[2:]]
    assert [call["result"] for call in cases[f"trace-{ids[-1]}"]["recorded_tools"]] == results
    assert stored_bytes(api.store, "case_contents", "text") < len(json.dumps(cases, ensure_ascii=False)) / 2

    last = max(re.findall("[A-Za-z]+", results[-1]), key=len)
    assert "case_contents" in tables_holding(api.store, last)
    api.post("/deletions", {"trace_ids": ids[-1:], "purge_cases": True})
    assert tables_holding(api.store, last) == set()
    del cases[f"trace-{ids[-1]}"]
    assert {case["id"]: case for case in rig.cases(api, "long")} == cases


def test_a_trace_that_is_too_large_to_evaluate_gets_an_error_and_holds_up_no_other(
    start_collector, tmp_path, monkeypatch
):
    monkeypatch.setattr(stored_traces, "MAX_WORK_BYTES", 2**20)
    api = start_collector(config=rig.write_config(tmp_path, rig.rule("good", dataset="failures")))
    large, small = new_trace_id(), new_trace_id()
    api.send(*long_trace(large)[0], rig.agent(small, "bad"))
    found = {score["trace_id"]: score for score in rig.scores(api, "good", 2)}
    assert (found[large]["outcome"], found[small]["outcome"]) == ("error", "fail")
    assert "takes more than 1 MiB in memory" in found[large]["reason"]
    wait_for(lambda: [case["id"] for case in rig.cases(api, "failures")] == [f"trace-{small}"])
