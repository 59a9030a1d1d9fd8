"""From a traced agent's failures to a verified fix, through `spanloop brief` and `spanloop mcp`."""

import asyncio
import json
import re
import shlex
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters

from spanloop_evals._statistics.holdout import in_holdout
from tests.collector.online.rig import cases, rule, scores, write_config
from tests.evals.runs import run_of
from tests.harness import SPANLOOP, cli, serving

AGENT = """import spanloop

@spanloop.tool(read_only=True)
def get_order(order_id):
    return {"status": "pending_shipment", "history": "x" * 3000}

@spanloop.agent
def answer(order_id):
    get_order(order_id)
    return "bad news: it shipped"

if __name__ == "__main__":
    import sys
    spanloop.init("shop", endpoint=sys.argv[1])
    for number in range(60):
        answer(f"order-{number:02}!")
    assert spanloop.flush(timeout=120)
"""


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shop")
    (directory / "bot.py").write_text(AGENT)
    wording = rule("wording", "checks.forbidden_text", options={"text": ["shipped"]}, dataset="failures")
    with serving(directory, "--config", write_config(directory, rule("good", dataset="failures"), wording)) as api:
        subprocess.run([sys.executable, "bot.py", api.url], cwd=directory, check=True)
        scores(api, "good", 60), scores(api, "wording", 60)
        api.directory = directory
        api.held = [case["input"]["order_id"] for case in cases(api, "failures") if in_holdout(case["id"])]
        assert api.held
        yield api


def test_the_briefs_command_fails_until_the_agent_is_fixed(shop):
    made = shop.cli("brief", "failures", "--max-chars", 5000, cwd=shop.directory)
    assert (made.returncode, made.stderr) == (0, "")
    shown = 60 - len(shop.held)
    assert len(made.stdout) <= 5000 and f"`good`: {shown} of {shown} cases" in made.stdout
    assert "answer in bot.py:8" in made.stdout and "get_order in bot.py:4" in made.stdout
    assert not any(order in made.stdout for order in shop.held)

    command = shlex.split(re.search(r"```sh\nspanloop (.*)\n```", made.stdout)[1])
    assert "has no rule 'gone'; it has good, wording" in cli(*command, "--rule", "gone", cwd=shop.directory).stderr
    before = cli(*command, "--json", cwd=shop.directory)
    report = json.loads(before.stdout)
    assert (before.returncode, report["cases"], report["pass_rate"]) == (1, shown, 0)
    assert {each["name"] for each in report["evaluators"]} == {"good", "forbidden_text"}
    (shop.directory / "bot.py").write_text(AGENT.replace("bad news: it shipped", "It is being packed."))
    assert cli(*command, cwd=shop.directory).returncode == 0


def test_the_mcp_server_reads_and_keeps_the_holdout_back(shop):
    for run_id, outcome in (("base", "F"), ("new", "P")):
        shop.post("/runs", run_of([outcome] * 10, run_id=run_id).to_json())
    shop.post("/causes", {"name": "Guessed status"})
    visible = {id for id in (f"c{number}" for number in range(10)) if not in_holdout(id)}
    assert len(visible) < 10

    async def converse():
        server = StdioServerParameters(command=SPANLOOP, args=["mcp", "--endpoint", shop.url], cwd=shop.directory)
        async with Client(server) as client:
            called = set()

            async def call(tool, fails=False, **arguments):
                result = await client.call_tool(tool, arguments)
                text = result.content[0].text
                assert result.is_error == fails and len(text) <= 24_000, text
                assert fails or "```untrusted\n" in text
                called.add(tool)
                return text

            assert '"name":"failures"' in await call("list_datasets")
            assert "--task bot:answer --rule good --rule wording" in await call("brief", dataset="failures")
            orders, cursor = [], None
            while page := await call("list_cases", dataset="failures", limit=25, cursor=cursor):
                orders += re.findall(r'"input":\{"order_id":"(.*?)"', page)
                if not (cursor := next(iter(re.findall(r'next_cursor: "(.*)"', page)), None)):
                    break
            assert sorted(orders + shop.held) == [f"order-{number:02}!" for number in range(60)]

            found = await call("search_traces", text="ORDER-07!", outcome="fail", since="1h")
            (trace_id,) = re.findall(r'"trace_id":"(\w+)"', found)
            trace = await call("get_trace", trace_id=trace_id)
            assert "it said bad news" in trace and "bot.py" in trace
            span_id = re.search(r'"span_id":"(\w+)","parent_id":"\w+","kind":"tool"', trace)[1]
            assert "x" * 3000 in await call("get_span", trace_id=trace_id, span_id=span_id)
            assert "Guessed status" in await call("list_causes")
            issue_id = re.search(r'"(?:issue_)?id":"(\w+)"', await call("list_issues"))[1]
            assert re.search("it said bad news|shipped", await call("get_issue", issue_id=issue_id))

            assert '"run_id":"base"' in await call("list_experiments")
            report = await call("get_experiment", run_id="base")
            gate = await call("compare_experiments", base_run_id="base", new_run_id="new")
            assert '"pass_rate":0.0' in report and '"verdict":"improved"' in gate
            assert set(re.findall(r'"(c\d)"', report)) == set(re.findall(r'"(c\d)"', gate)) == visible

            assert "there is no trace" in await call("get_trace", fails=True, trace_id="0" * 32)
            assert "there is no dataset" in await call("brief", fails=True, dataset="missing")
            assert "working directory" in await call("brief", fails=True, dataset="../cases.jsonl")
            assert "limit" in await call("search_traces", fails=True, limit=1000)
            tools = (await client.list_tools()).tools
            assert {tool.name for tool in tools if tool.annotations.read_only_hint and tool.description} == called
            assert len(tools) == len(called)

    asyncio.run(converse())
