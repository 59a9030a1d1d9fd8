"""Traffic for the tests of the pages, and a client that fills in forms as a browser would."""

import json
import time
from html.parser import HTMLParser

from spanloop_collector.services.keys import create_key
from tests.collector.online.rig import agent, tool
from tests.evals.runs import run_of
from tests.harness import http_client, new_trace_id, span

MARKUP = "</textarea></title>\"'><img id=intruder src=/x onerror=alert(1)>{{7*7}} 订单/../&#%?"


def chat(trace_id, number, asked, reply, parent=1, model="gpt-4o-mini", **options):
    def said(role, text):
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}], ensure_ascii=False)

    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": model,
        "gen_ai.usage.input_tokens": 1200,
        "gen_ai.usage.output_tokens": 34,
        "gen_ai.input.messages": said("user", asked),
        "gen_ai.output.messages": said("assistant", reply),
    }
    return span(trace_id, number, parent, f"chat {model}", attributes, **options)


def send_turn(api, question="Where is order A?", answer="It is on its way.", *, session=None, ago=0, **options):
    """An agent that calls a tool and then a model. Gives the trace's id."""
    trace_id, start = new_trace_id(), time.time_ns() - int(ago * 10**9)
    asked = {"spanloop.input": json.dumps({"question": question}), **options.pop("attributes", {})}
    api.send(
        agent(trace_id, answer, session, asked, start_ns=start, ms=100, error=options.pop("error", None)),
        tool(trace_id, 2, result={"status": "pending_shipment"}, start_ns=start + 10**6, ms=20),
        chat(trace_id, 3, question, answer, start_ns=start + 30 * 10**6, ms=60),
        **options,
    )
    return trace_id


def send_markup(api):
    """A trace, a dataset and two runs, with MARKUP wherever a user's text can be."""
    trace_id, value = new_trace_id(), json.dumps({MARKUP: [MARKUP, {MARKUP: MARKUP}]})
    attributes = {
        MARKUP: MARKUP,
        **dict.fromkeys(("user.id", "code.file.path", "code.line.number"), MARKUP),
        **dict.fromkeys(("spanloop.input", "spanloop.metadata"), value),
        "spanloop.tags": [MARKUP],
        "spanloop.variants": json.dumps({MARKUP: [MARKUP, MARKUP, {MARKUP: 0.5, "control": 0.5}]}),
    }
    found = json.dumps([{"id": MARKUP, "content": MARKUP, MARKUP: MARKUP}])
    top = agent(trace_id, f"bad {MARKUP}", MARKUP, attributes)
    top.name = MARKUP
    top.events.add(name=MARKUP)
    top.links.add(trace_id=top.trace_id, span_id=top.span_id)
    feedback = {"trace_id": trace_id, "passed": False, "comment": MARKUP}
    api.send(
        top,
        tool(trace_id, 2, MARKUP, error=MARKUP),
        chat(trace_id, 3, MARKUP, MARKUP, model=MARKUP),
        span(trace_id, 4, 1, MARKUP, {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.documents": found}),
        span(new_trace_id(), attributes={f"spanloop.feedback.{key}": each for key, each in feedback.items()}),
        service=MARKUP,
        version=MARKUP,
    )
    for expected in (MARKUP, {"answer": MARKUP, MARKUP: [MARKUP]}):
        api.post(
            "/datasets/订单/cases", {"cases": [{"id": MARKUP, "input": MARKUP, "expected": expected, "tags": [MARKUP]}]}
        )
    for run_id, outcomes in (("before", ["FF", "PP", "U-"]), ("after", ["PP", "PF", "ES"])):
        run = run_of(outcomes, run_id=run_id, tags=lambda _: [MARKUP], name=MARKUP, dataset=MARKUP, task=MARKUP)
        run.versions = {MARKUP: MARKUP + run_id}
        for case in run.cases:
            case.input = MARKUP
        for trial in run.trials:
            trial.output, trial.reason, trial.category, trial.tools = MARKUP, MARKUP, MARKUP, [MARKUP]
        api.post("/runs", run.to_json())
    return trace_id


def keyed_collector(start_collector):
    """A collector that asks for keys. Gives it and a function that makes one."""
    api = start_collector()

    def make_key(*scopes, project="default"):
        secret = create_key(api.store, project, "ana", scopes)[1]
        api.collector.components.authenticator.refresh()
        return secret

    api.collector.components.authenticator.keys_required = True
    return api, make_key


class Page(HTMLParser):
    """A response, with its words and its elements as (tag, attributes)."""

    def __init__(self, reply):
        super().__init__()
        self.reply, self.status, self.elements, self._words = reply, reply.status_code, [], []
        self.feed(reply.text)
        self.text = " ".join(" ".join(self._words).split())

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self._words.append(data)

    def values(self, attribute, **where):
        return [found[attribute] for _, found in self.elements if attribute in found and where.items() <= found.items()]

    @property
    def rows(self):
        return [found["href"] for _, found in self.elements if "data-row" in found]


class Visitor:
    def __init__(self, api):
        self.http = http_client(api.url, follow_redirects=True)

    def get(self, path, **query):
        return Page(self.http.get(path, params=query or None))

    def submit(self, path, **fields):
        token = self.get("/sign-in").values("value", name="csrf_token")[0]
        return Page(self.http.post(path, data={"csrf_token": token, **fields}))
