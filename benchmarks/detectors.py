"""What the detectors flag in tau-bench's airline trials, and the issues that its tool errors fall into.

    python benchmarks/detectors.py gpt-4o-airline.json [--show]

The file is the one that replay_reach.py reads. Each run becomes one trace: the customer's messages are its input, each
of the agent's messages is a model call with the history before it, and each tool call has its result.
"""

import argparse
import json
from collections import Counter, defaultdict
from pathlib import Path

from replay_reach import READS

import spanloop
from spanloop_evals import Case, run_experiment
from spanloop_evals._issues import DETECTORS, Grouper, Signature, detect, title_of


@spanloop.llm(model="gpt-4o", exclude=["history", "reply"])
def chat(history, reply):
    spanloop.current_span().set_messages(input=history, output=[reply])


def act_out(messages):
    for at, message in enumerate(messages):
        if message["role"] != "assistant":
            continue
        chat(messages[:at], message)
        for call, result in zip(message.get("tool_calls") or (), messages[at + 1 :], strict=False):
            name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            tool = spanloop.tool(
                lambda _text=result["content"], **_: _text, name=name, read_only=name in READS, exclude=["_text"]
            )
            tool(**arguments)
    return next(each["content"] for each in reversed(messages) if each["role"] == "assistant" and each["content"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--show", action="store_true", help="print each finding, to be read")
    options = parser.parse_args()
    runs, found = json.loads(options.file.read_text(encoding="utf-8")), {}

    @spanloop.agent(name="airline")
    def agent(run):
        return act_out(runs[run]["traj"])

    def look(trace, input):
        found[input["run"]] = detect(trace, DETECTORS)
        return True

    run_experiment([Case(id=str(at), input={"run": at}) for at in range(len(runs))], agent, look, concurrency=1)
    assert len(found) == len(runs)
    totals = Counter(bool(run["reward"]) for run in runs)
    print(f"| detector | of {totals[False]} failed runs | of {totals[True]} successful runs |\n|---|---|---|")
    for name in DETECTORS:
        flagged = Counter(bool(runs[at]["reward"]) for at in found if any(each.detector == name for each in found[at]))
        print(f"| `{name}` | {flagged[False]} | {flagged[True]} |")
    if options.show:
        for at, each in ((number, each) for number in sorted(found) for each in found[number]):
            print(at, runs[at]["reward"], each.detector, each.where, each.message, sep=" | ")

    results = [each for run in runs for each in run["traj"] if each["role"] == "tool"]
    errors, grouper, issues = (
        [each for each in results if each["content"].startswith("Error")],
        Grouper(),
        defaultdict(list),
    )
    for each in errors:
        id, signature = grouper.assign(Signature.of("detector", "error", None, each["name"], each["content"]))
        issues[id].append(title_of(signature))
    print(
        f"\n{len(errors)} tool errors in {len({each['content'] for each in errors})} wordings are {len(issues)} issues:"
    )
    for titles in sorted(issues.values(), key=len, reverse=True):
        print(f"{len(titles):4}  {titles[0]}")


if __name__ == "__main__":
    main()
