"""A config, evaluators and traffic for the tests of online rules."""

import asyncio
import hashlib
import json
import textwrap
from contextlib import contextmanager
from dataclasses import replace

from prometheus_client import CollectorRegistry

from spanloop_collector.online.service import Online
from spanloop_collector.settings import Intervals
from spanloop_collector.store.rules.versions import RuleVersion
from tests.harness import new_trace_id, span, wait_for

EVALS = '''
import os, re, time
from spanloop_evals import Score, evaluator

def good(output):
    return Score("bad" not in str(output), reason=f"it said {output}", category="factual")

def no_failed_span(trace):
    return Score(trace.error_spans == 0, value=len(trace.spans))

def short_session(session):
    return Score(len(session.traces) % 2 == 0, value=len(session.traces), reason="an odd number of turns")

def wild(output):
    if output == "loop":
        while True:
            pass
    if output == "gil":
        re.match(r"(a+)+$", "a" * 60 + "b")
    if output == "crash":
        os._exit(7)
    if output == "raise":
        raise KeyError("oops")
    return None if output == "skip" else Score(True, value=os.getpid())

def fragile(output, trace):
    """As `good`, but it breaks once the trace has a span that is named "poison"."""
    if any("poison" in span.name for span in trace.spans):
        raise KeyError("poison")
    return good(output)

def fragile_session(output, session):
    return fragile(output, session.traces[-1])

def reference(output, expected):
    return output == expected

def of_span(span):
    return True
'''
# The last sweep would go over a shared collector's traffic again, in the midst of later tests, so it waits longer.
FAST = Intervals(
    gather=0.01, overlap=600, tick=0.05, recheck=2, activity=0.2, config=0.1, budget=0.3, alerts=0.2, retry=0.2
)
QUICK = "[online]\nquiet_seconds = 0.2\nrootless_quiet_seconds = 2\nsession_quiet_seconds = 0.5\n"


def table(title, keys):
    def toml(value):
        if isinstance(value, dict):
            return "{ " + ", ".join(f"{key} = {toml(part)}" for key, part in value.items()) + " }"
        return json.dumps(value)

    return f"{title}\n" + "".join(f"{key} = {toml(value)}\n" for key, value in keys.items())


def rule(name, evaluator="evals:good", **keys):
    return table("[[rules]]", {"name": name, "evaluator": evaluator, "sample": 1.0, **keys})


def only(service, *arguments, where=None, **keys):
    """A rule that is named after the one service that it scores."""
    return rule(service, *arguments, where={"service": service, **(where or {})}, **keys)


def stored_rule(name, sample=1.0, **keys):
    """A rule as the store holds it, for tests that need no config file."""
    usual = {"project": "default", "level": "trace", "evaluator": "good", "version": "1", "dataset": "", "rate": sample}
    usual |= dict.fromkeys(["guardrail", "on_error", "on_thumbs_down"], False)
    usual |= {"conditions": (), "is_prompt": False}
    usual |= {"quiet_ns": 0, "rootless_quiet_ns": 0, "daily_budget": None, "daily_budget_usd": None}
    return RuleVersion(rule=name, sample=sample, **usual | keys)


def judge(scripted, name="polite", **keys):
    usual = {"criteria": "The reply is polite.", "model": "m", "base_url": scripted.base_url, "max_retries": 0}
    return table(f"[judges.{name}]", usual | keys)


def write_config(directory, *tables, online=QUICK):
    if not (directory / "evals.py").exists():
        (directory / "evals.py").write_text(EVALS)
    (directory / "spanloop.toml").write_text("\n".join([online, *map(textwrap.dedent, tables)]))
    return directory / "spanloop.toml"


@contextmanager
def evaluating(store, config, shard=(0, 1)):
    """Run one shard of the rules on a store, as a worker does. With no shard, it is a collector on a server."""
    online = Online(store, config, CollectorRegistry(), "http://collector", replace(FAST, overlap=5), shard)
    asyncio.run(online.start())
    try:
        yield
    finally:
        asyncio.run(online.stop())


def agent(trace_id, output="fine", session=None, attributes=None, **options):
    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "answer",
        "spanloop.input": '{"question": "Where is order A?"}',
        "spanloop.output": json.dumps(output),
        **({"gen_ai.conversation.id": session} if session else {}),
        **(attributes or {}),
    }
    return span(trace_id, 1, None, "invoke_agent answer", attributes, **options)


def crashed(trace_id):
    """An agent that raised, and so has no output."""
    made = agent(trace_id, error="KeyError: 'order'")
    made.attributes.remove(next(each for each in made.attributes if each.key == "spanloop.output"))
    return made


def tool(trace_id, number, name="get_order", result="fine", **options):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": '{"order_id": "A"}',
        "gen_ai.tool.call.result": json.dumps(result),
    }
    return span(trace_id, number, 1, f"execute_tool {name}", attributes, **options)


def draw(id):
    """As the manual gives it."""
    return (int.from_bytes(hashlib.sha256(id.encode()).digest()[:8], "big") >> 11) / 2**53


def id_drawing(low, high):
    return next(id for id in iter(new_trace_id, None) if low <= draw(id) < high)


def send(api, *outputs, service="test", **options):
    """One trace for each output. Gives their ids."""
    ids = [new_trace_id() for _ in outputs]
    api.send(*(agent(id, output, **options) for id, output in zip(ids, outputs, strict=True)), service=service)
    return ids


def scores(api, rule, count=None, **where):
    """The rule's current scores, once there are at least `count`."""

    def listed():
        return api.get("/scores", rule=rule, limit=1000, **where)["items"]

    if count:
        wait_for(lambda: len(listed()) >= count)
    return listed()


def cases(api, dataset):
    return api.get(f"/datasets/{dataset}/cases", limit=1000)["items"]
