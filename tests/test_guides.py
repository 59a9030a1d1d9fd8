"""The README's loop and the guides are followed step by step, and print what they show.

A block after `<!-- file: NAME -->` is saved, one after `<!-- edit: NAME -->` is applied, and a `console` block is run.
Each line that is shown under a command must be in its output. In that comparison, "…" stands for any text.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.frameworks.support import cancel_the_order, environment_for
from tests.harness import serving
from tests.scripted_model import Reply, ScriptedModel, request_results, verdict

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^(?:<!-- (file|edit): ([^\s,]+).* -->\n)?```(\w+)\n((?s:.*?))^```", re.MULTILINE)


def stand_in(request):
    text = json.dumps(request.body)
    if "courteous" in text:
        is_rude = "fault" in request.body["messages"][-1]["content"]
        return verdict(not is_rude, "It blames the customer." if is_rude else "It blames nobody.")
    if asked := re.search(r"Where is order (A-\d+)", text):
        if results := request_results(request.body):
            return Reply("Sorry, I cannot find that order." if "KeyError" in str(results) else "It is pending.")
        return Reply(tool_calls=[("get_order", {"order_id": asked[1]})])
    return cancel_the_order(request)


def edited(text, diff):
    for hunk in diff.split("@@\n"):
        old, new = ("".join(line[1:] for line in hunk.splitlines(True) if line[0] != other) for other in "+-")
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    return text


def missing(shown, printed):
    printed = " ".join(printed.split())
    patterns = {line: ".*".join(map(re.escape, " ".join(line.split()).split("…"))) for line in shown.splitlines()}
    return [line for line, pattern in patterns.items() if not re.search(pattern, printed)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/guides/*.md"))], ids=lambda page: page.stem
)
def test_it_can_be_followed(page, tmp_path):
    shutil.copy(ROOT / "examples" / "langgraph_agent.py", tmp_path / "agent.py")  # as the README says to
    with ExitStack() as stack:
        model = stack.enter_context(ScriptedModel(stand_in))
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = {
            **os.environ,
            "PATH": path,
            "COLUMNS": "140",
            "OPENAI_BASE_URL": model.base_url,
            "OPENAI_API_KEY": "none",
        }
        checked = deadline = 0
        for action, name, language, text in BLOCK.findall(page.read_text("utf-8")):
            if action:
                file = tmp_path / name
                file.write_text(edited(file.read_text(), text) if action == "edit" else text)
            for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:] if language == "console" else ():
                command, _, shown = step.partition("\n")
                if command == "spanloop serve &":
                    env = environment_for(stack.enter_context(serving(tmp_path)), model, "order-support") | env
                    env.pop("OTEL_SERVICE_NAME", None)
                    continue
                if command.startswith("sleep"):
                    # The next command is repeated until it is right, however busy the machine is.
                    deadline = time.monotonic() + 90
                    continue
                while True:
                    ran = subprocess.run(command, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True)
                    if not missing(shown, ran.stdout + ran.stderr) or time.monotonic() > deadline:
                        break
                    time.sleep(2)
                assert ran.returncode in (0, 1) and "Traceback" not in ran.stderr, (command, ran.stderr)
                assert not missing(shown, ran.stdout + ran.stderr), (command, ran.stdout, ran.stderr)
                checked, deadline = checked + bool(shown), 0
    assert checked
