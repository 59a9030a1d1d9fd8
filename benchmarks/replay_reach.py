"""How often replay can carry a different run of the same task to its end, on tau-bench's airline trials.

    python benchmarks/replay_reach.py gpt-4o-airline.json

The file is `historical_trajectories/gpt-4o-airline.json` of github.com/sierra-research/tau-bench (Yao, Shinn, Razavi
and Narasimhan, 2024). Each pair is a failed run, whose calls are the case's recording, and a successful run of the same
task, whose calls the agent makes. A pair counts if every call is answered. `think` and `calculate` always run.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

import spanloop
from spanloop_evals import Case, Replay, run_experiment
from spanloop_evals._experiments import lend_within

LIVE = ("think", "calculate")
READS = (
    *LIVE,
    "get_user_details",
    "get_reservation_details",
    "search_direct_flight",
    "search_onestop_flight",
    "list_all_airports",
)


def calls_of(run):
    """Return a run's calls in order. The results follow them in the same order."""
    asked = [call["function"] for message in run["traj"] for call in message.get("tool_calls") or ()]
    results = [message["content"] for message in run["traj"] if message["role"] == "tool"]
    return [
        {"name": call["name"], "arguments": json.loads(call["arguments"]), "result": result}
        for call, result in zip(asked, results, strict=True)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    runs = json.loads(parser.parse_args().file.read_text(encoding="utf-8"))
    calls = [calls_of(run) for run in runs]
    failed = [at for at, run in enumerate(runs) if not run["reward"]]
    passed = [at for at, run in enumerate(runs) if run["reward"]]
    pairs = [(bad, good) for bad in failed for good in passed if runs[bad]["task_id"] == runs[good]["task_id"]]
    names = {call["name"] for each in calls for call in each}
    tools = {name: spanloop.tool(lambda **arguments: "", name=name, read_only=name in READS) for name in names}

    def agent(script):
        """Make the successful run's calls, and return how many reads got what they had got in that run."""
        reads = Counter()
        for call in calls[script]:
            result = tools[call["name"]](**call["arguments"])
            if call["name"] in READS and call["name"] not in LIVE:
                reads["same" if result == call["result"] else "other"] += 1
        return dict(reads)

    def measure(label, lends, **options):
        """Run each task's pairs. `lends` tells, for a run and the task, whether the dataset holds that run too."""
        ended, lenders = (
            Counter(),
            [Case(id=f"run-{at}", input=None, recorded_tools=each) for at, each in enumerate(calls)],
        )
        for task in sorted({runs[bad]["task_id"] for bad, _ in pairs}):
            own = [(bad, good) for bad, good in pairs if runs[bad]["task_id"] == task]
            cases = [Case(id=f"{bad}-{good}", input={"script": good}, recorded_tools=calls[bad]) for bad, good in own]
            lend_within([*cases, *(case for case, run in zip(lenders, runs, strict=True) if lends(run, task))])
            report = run_experiment(cases, agent, lambda output: True, replay=Replay(live_reads=LIVE, **options))
            for trial in report.run.trials:
                if trial.outcome == "pass":
                    ended.update(trial.output, pairs=1)
        print(f"| {label} | {ended['pairs']} | {ended['same']} of {ended['same'] + ended['other']} |")

    print(f"| answers | of {len(pairs)} pairs, reach the end | their reads that got the true result |\n|---|---|---|")
    measure("The recording", lambda run, task: False)
    measure("With writes captured", lambda run, task: False, writes="capture")
    borrowing = {"writes": "capture", "borrow": True}
    measure("And reads borrowed from the failed runs", lambda run, task: not run["reward"], **borrowing)
    # A successful run of the task itself would give its own answers away.
    measure(
        "And from other tasks' successful runs",
        lambda run, task: not run["reward"] or run["task_id"] != task,
        **borrowing,
    )


if __name__ == "__main__":
    main()
