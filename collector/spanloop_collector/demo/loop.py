"""The whole loop against a running collector, told as it goes. It uses only what a user could: the SDK and the API."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from rich.console import Console
from rich.progress import track
from rich.table import Table

import spanloop
from spanloop_collector.demo import DemoError, agent, evals
from spanloop_collector.demo.traffic import visits
from spanloop_evals._cases import Case, parse_case
from spanloop_evals._data import preview
from spanloop_evals._experiments import Run, compare, run_experiment

FAILURES, REGRESSION = "support-failures", "support-regression"
EVALUATORS = [evals.status_is_real, evals.nothing_invented, evals.own_orders_only]
SCORING_SECONDS = 300


class Api(Protocol):
    endpoint: str

    def get(self, path: str, /, **query: Any) -> Any: ...
    def post(self, path: str, /, body: Any = None, **query: Any) -> Any: ...
    def items(self, path: str, /, limit: int = ..., **query: Any) -> Iterator[Any]: ...


def show(api: Api, console: Console, requests: int) -> None:
    def step(title: str) -> None:
        console.print(f"\n{title}", style="bold")

    step(f"1. {requests:,} customers ask the agent, which is traced through the SDK and OTLP")
    _send_traffic(api, console, requests)
    step("2. The rules score a 10% sample, from the spans")
    with console.status("Waiting for the traces to settle"):
        rules = _scored(api)
    console.print(_funnels(rules))
    step(f"3. The failures are now cases in the dataset {FAILURES}")
    failures, passes = (
        [parse_case(c) for c in api.items(f"/datasets/{name}/cases")] for name in (FAILURES, REGRESSION)
    )
    if not failures:
        console.print("The sample held no failure, so there is nothing to replay. Try more --requests.")
        return
    _print_examples(console, failures)
    step("4. Both versions of the agent run those cases, and the regression set, on the recorded tool results")
    runs = [_experiment(api, console, task, failures, passes) for task in (agent.first, agent.fixed)]
    step("5. The gate compares the two runs, case by case")
    gate = compare(*runs)
    console.print(f"Verdict: {gate.verdict}", style="bold green" if gate.exit_code() == 0 else "bold red")
    console.print(f"{gate.overall.fixed} fixed, {gate.overall.broken} broken, {gate.overall.unchanged} unchanged.")
    console.print(gate.reason, soft_wrap=True)


def _send_traffic(api: Api, console: Console, requests: int) -> None:
    spanloop.init(service="support", version="1", endpoint=api.endpoint)
    asking = visits(agent.first, requests)
    for _ in track(asking, "Asking", requests, console=console, transient=True, disable=not console.is_terminal):
        pass
    if not spanloop.flush(timeout=60):
        raise DemoError("the collector did not take every span")
    totals = api.get("/stats", origin="production")
    console.print(f"The collector holds {totals['traces']:,} traces, {totals['spans']:,} spans.")


def _scored(api: Api) -> list[Any]:
    deadline = time.monotonic() + SCORING_SECONDS
    while True:
        rules: list[Any] = api.get("/rules")["items"]
        if not any(rule["funnel"]["waiting"] for rule in rules):
            return rules
        if time.monotonic() > deadline:
            raise DemoError(f"the rules had not finished after {SCORING_SECONDS} seconds")
        time.sleep(0.5)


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


def _experiment(api: Api, console: Console, task: Callable[..., str], failures: list[Case], passes: list[Case]) -> Run:
    name = task.__name__
    cases = failures + passes
    run = run_experiment(cases, task, EVALUATORS, replay=True, name=name, dataset_name=f"{FAILURES}+{REGRESSION}").run
    api.post("/runs", run.to_json())
    passed = {trial.case_id for trial in run.trials if trial.outcome == "pass"}
    counts = [f"{len(passed & {case.id for case in group})} of {len(group)}" for group in (failures, passes)]
    console.print(f"{name}: passes {counts[0]} failure cases, and {counts[1]} regression cases")
    return run
