"""The whole loop against a running collector, told as it goes. It uses only what a user could: the SDK and the API."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import closing
from datetime import datetime, timedelta, timezone
from typing import Any

from rich.console import Console
from rich.progress import track
from rich.table import Table

import spanloop
from spanloop_collector.demo import DemoError, agent, evals, history
from spanloop_collector.demo.traffic import visits
from spanloop_collector.importing.sending import Sender
from spanloop_collector.importing.values import Item
from spanloop_evals._cases import Case
from spanloop_evals._client import Client, issue_share, note_current_issues
from spanloop_evals._data import preview
from spanloop_evals._experiments import Run, compare, fixed_issues, run_experiment

FAILURES, REGRESSION = "support-failures", "support-regression"
EVALUATORS = [evals.status_is_real, evals.nothing_invented, evals.own_orders_only]
SCORING_SECONDS = 300


def show(api: Client, console: Console, requests: int) -> None:
    def step(title: str) -> None:
        console.print(f"\n{title}", style="bold")

    past = history.week(requests * 3 // 4)
    step(f"1. {requests:,} customers ask the agent, which is traced through the SDK and OTLP")
    _send_traffic(api, console, requests)
    step("2. The rules score a 10% sample, from the spans")
    with console.status("Waiting for the traces to settle"):
        rules = _scored(api)
    console.print(_funnels(rules))
    step(f"3. The failures are now cases in the dataset {FAILURES}")
    failures, passes = api.dataset(FAILURES), api.dataset(REGRESSION)
    if not failures:
        console.print("The sample held no failure, so there is nothing to replay. Try more --requests.")
        return
    _print_examples(console, failures)
    step("4. Last week's traces are imported and scored too. The failures fall into issues")
    with console.status("Importing"):
        _load_history(api, past, [rule["name"] for rule in rules])
    console.print(_issues(api))
    note_current_issues(api, failures)
    step("5. Both versions of the agent run those cases, and the regression set, on the recorded tool results")
    runs = [_experiment(api, console, task, failures, passes) for task in (agent.first, agent.fixed)]
    step("6. The gate compares the two runs, case by case")
    gate = compare(*runs)
    console.print(f"Verdict: {gate.verdict}", style="bold green" if gate.exit_code() == 0 else "bold red")
    console.print(f"{gate.overall.fixed} fixed, {gate.overall.broken} broken, {gate.overall.unchanged} unchanged.")
    console.print("\n".join([gate.reason, *fixed_issues(gate)]), soft_wrap=True)


def _load_history(api: Client, past: list[Item], rules: list[str]) -> None:
    with closing(Sender(api, None)) as sender:
        for item in past:
            sender.add(item)
        sender.finish()
    now = datetime.now(timezone.utc)
    period = {
        "since": (now - timedelta(history.DAYS + 1)).isoformat(),
        "until": (now - timedelta(minutes=30)).isoformat(),
    }
    paths = [f"/rules/{rule}/backfills/{api.post(f'/rules/{rule}/backfills', period)['backfill_id']}" for rule in rules]
    _wait_until(lambda: all(api.get(path)["state"] == "done" for path in paths))
    scored_ns = time.time_ns()
    # Issues trail the scores by the quiet time.
    seen: list[object] = [None, None]

    def has_settled() -> bool:
        seen.append([issue["traces"] for issue in api.issues()])
        return time.time_ns() - scored_ns > 3e9 and seen[-1] == seen[-3]

    _wait_until(has_settled)


def _wait_until(is_done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + SCORING_SECONDS
    while not is_done():
        if time.monotonic() > deadline:
            raise DemoError(f"the collector had not finished after {SCORING_SECONDS} seconds")
        time.sleep(0.5)


def _issues(api: Client) -> Table:
    table = Table("issue", "seen", "share of production (95%)", box=None, pad_edge=False)
    for issue in api.items("/issues"):
        table.add_row(issue["title"], f"{issue['traces']:,}", issue_share(issue))
    return table


def _send_traffic(api: Client, console: Console, requests: int) -> None:
    spanloop.init(service="support", version="1", endpoint=api.endpoint)
    asking = visits(agent.first, requests)
    for _ in track(asking, "Asking", requests, console=console, transient=True, disable=not console.is_terminal):
        pass
    if not spanloop.flush(timeout=60):
        raise DemoError("the collector did not take every span")
    totals = api.get("/stats", origin="production")
    console.print(f"The collector holds {totals['traces']:,} traces, {totals['spans']:,} spans.")


def _scored(api: Client) -> list[Any]:
    _wait_until(lambda: not any(rule["funnel"]["waiting"] for rule in api.items("/rules")))
    return list(api.items("/rules"))


def _funnels(rules: list[Any]) -> Table:
    counts = ("matched", "sampled", "pass", "fail", "skipped", "error")
    table = Table("rule", "level", *counts, "pass rate (95%)", box=None, pad_edge=False)
    for rule in rules:
        rate = rule["pass_rate"]
        estimate = "-" if rate["value"] is None else f"{rate['value']:.0%} ({rate['low']:.0%}-{rate['high']:.0%})"
        table.add_row(rule["name"], rule["level"], *(f"{rule['funnel'][key]:,}" for key in counts), estimate)
    return table


def _print_examples(console: Console, cases: list[Case]) -> None:
    console.print(f"{len(cases)} cases. One of each fault:")
    examples = {
        failure.rule: (case, case.source, failure) for case in cases if case.source for failure in case.source.failures
    }
    for rule, (case, source, failure) in examples.items():
        lines = {
            "asked": case.input["question"] if isinstance(case.input, dict) else case.input,
            "answered": source.output,
            "fault": failure.reason,
            "trace": source.url,
        }
        console.print(f"\n  {rule}", style="bold")
        console.print("\n".join(f"    {key:<9}{preview(text, 200)}" for key, text in lines.items()), soft_wrap=True)


def _experiment(
    api: Client, console: Console, task: Callable[..., str], failures: list[Case], passes: list[Case]
) -> Run:
    name = task.__name__
    cases = failures + passes
    run = run_experiment(cases, task, EVALUATORS, replay=True, name=name, dataset_name=f"{FAILURES}+{REGRESSION}").run
    api.post("/runs", run.to_json())
    passed = {trial.case_id for trial in run.trials if trial.outcome == "pass"}
    counts = [f"{len(passed & {case.id for case in group})} of {len(group)}" for group in (failures, passes)]
    console.print(f"{name}: passes {counts[0]} failure cases, and {counts[1]} regression cases")
    return run
