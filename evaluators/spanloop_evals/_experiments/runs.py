"""A run: what was tested, and how each trial went. Its file is format 1: the head on one line, then a trial a line."""

from __future__ import annotations

import json
import os
from collections.abc import Set
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from spanloop_evals._cases import CaseIssue
from spanloop_evals._data import first_problem
from spanloop_evals._evaluation import Result, fingerprint

FORMAT = 1
MOST_TRIALS = 1_000_000  # in one run
TrialOutcome = Literal["pass", "fail", "skipped", "error", "unreplayable"]
Ending = Literal["returned", "crashed", "timed_out", "infrastructure"]


class RunCase(BaseModel):
    id: str
    content_hash: str
    input: Any = None
    last_turn: Any = None  # of a conversation; a trial's output answers this
    expected: Any = None
    tags: list[str] = Field(default_factory=list)
    difficulty: str | None = None
    replayable: bool = True
    # Whose data this is, so that deleting a user or a trace can find it.
    user_id: str | None = None
    source_trace_id: str | None = None
    issues: list[CaseIssue] = Field(default_factory=list)

    @property
    def groups(self) -> list[str]:
        by_difficulty = [f"difficulty:{self.difficulty.strip().casefold()}"] if self.difficulty else []
        return [*(f"tag:{tag}" for tag in dict.fromkeys(self.tags)), *by_difficulty]


class RunEvaluator(BaseModel):
    name: str
    version: str
    guardrail: bool = False
    scope: str | None = None  # what it judged, if not each trial's whole trace

    @property
    def version_and_scope(self) -> str:
        """Return the version and the scope together. Two runs can be compared only where this is the same."""
        return f"{self.version} on each {self.scope}" if self.scope else self.version


class Trial(BaseModel):
    case_id: str
    index: int = Field(default=0, ge=0)  # which of the case's trials: the agent's own attempts
    rerun: int = 0  # how often this trial was run before, and lost to a fault that was not the agent's
    outcome: TrialOutcome
    ending: Ending = "returned"
    reason: str | None = None  # why it did not pass
    category: str | None = None
    output: Any = None
    results: list[Result] = Field(default_factory=list)
    unanswered: list[dict[str, Any]] = Field(default_factory=list)  # name and arguments of calls that replay refused
    answers: dict[str, int] = Field(default_factory=dict)  # under replay, how many calls each source answered
    recorded_model_calls: int = 0
    differing_requests: list[str] = Field(default_factory=list)  # how those calls were not as they were recorded
    hosts: list[str] = Field(default_factory=list)  # under replay, what it contacted and ran outside tools
    programs: list[str] = Field(default_factory=list)
    trace_ids: list[str] = Field(default_factory=list)  # one for each turn
    duration_ms: float | None = None
    llm_calls: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    models: list[str] = Field(default_factory=list)
    prompts: list[str] = Field(default_factory=list)  # a hash of each system prompt
    tool_versions: list[str] = Field(default_factory=list)  # name@hash of its source
    tools: list[str] = Field(default_factory=list)  # the names of those called, in order
    # A tool call could not be told from another trial's, so this one has to run again, alone. It is not stored.
    has_unattributed_call: bool = Field(default=False, exclude=True)


class Run(BaseModel):
    format: int = FORMAT
    run_id: str
    name: str | None = None
    started_at: str | None = None  # ISO 8601, in UTC
    dataset: str | None = None
    task: str | None = None
    replay: bool = False
    earlier_processes: int = 0  # the child processes that were running when a replay began
    trials_per_case: int = Field(default=1, ge=1, le=MOST_TRIALS)
    min_pass_rate: float | None = None
    versions: dict[str, str] = Field(default_factory=dict)  # dataset, task, fixture, model, prompt, tools, git_commit
    evaluators: list[RunEvaluator] = Field(default_factory=list)
    cases: list[RunCase]
    trials: list[Trial] = Field(default_factory=list)  # as they ended, with those that a rerun replaced

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def called_tools(self) -> set[str]:
        return {_tool_name(tool) for trial in self.trials for tool in trial.tool_versions}

    def all_versions(self, of_tools: Set[str] | None = None) -> dict[str, str]:
        """Return `versions`, with the models, prompts and tools seen in the trials where those were not declared."""
        tools = {tool for trial in self.trials for tool in trial.tool_versions}
        prompts = {prompt for trial in self.trials for prompt in trial.prompts}
        seen = {
            "model": ", ".join(sorted({model for trial in self.trials for model in trial.models})),
            "prompt": fingerprint(prompts) if prompts else "",
            "tools": ", ".join(sorted(tool for tool in tools if of_tools is None or _tool_name(tool) in of_tools)),
        }
        return self.versions | {name: text for name, text in seen.items() if text and name not in self.versions}

    def by_case(self) -> dict[str, list[Trial | None]]:
        """Return the trials that count, in each case's order. None stands for one that has not run."""
        slots: dict[str, list[Trial | None]] = {case.id: [None] * self.trials_per_case for case in self.cases}
        for trial in sorted(self.trials, key=lambda trial: trial.rerun):
            slots[trial.case_id][trial.index] = trial
        return slots


def _tool_name(tool_version: str) -> str:
    return tool_version.rpartition("@")[0] or tool_version


def parse_run(data: Any) -> Run:
    """Make a run from its JSON form, or raise a ValueError of one line."""
    if not isinstance(data, dict) or "run_id" not in data:
        raise ValueError("this is not a run; `spanloop run --out FILE` writes one")
    if isinstance(number := data.get("format"), int) and number > FORMAT:
        raise ValueError(f"the run is in format {number}, and this spanloop reads up to {FORMAT}: upgrade it")
    if isinstance(data.get("cases"), int):
        raise ValueError("this is the report of a run; `spanloop run --out FILE` writes the run itself")
    try:
        run = Run.model_validate(data)
    except ValidationError as error:
        raise ValueError(first_problem(error)) from None
    check_size(len(run.cases), run.trials_per_case)
    ids = {case.id for case in run.cases}
    if len(ids) < len(run.cases):
        raise ValueError("two of the run's cases have the same id")
    for trial in run.trials:
        if trial.case_id not in ids or trial.index >= run.trials_per_case:
            raise ValueError(f"trial {trial.index} of case {trial.case_id!r} is not among those that the run planned")
    return run


def check_size(cases: int, trials_per_case: int) -> None:
    if (total := max(cases, 1) * trials_per_case) > MOST_TRIALS:
        raise ValueError(f"a run has at most {MOST_TRIALS:,} trials, not {total:,}")


def read_run(path: str | os.PathLike[str]) -> Run:
    """Read a run file, or a run as the API gives it. A last line that an interruption cut short is left out."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        head, end = json.JSONDecoder().raw_decode(text)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError):
        raise ValueError(f"{path}: this is not a run; `spanloop run --out FILE` writes one") from None
    lines = text[end:].split("\n")
    trials = []
    for number, line in enumerate(lines, 1):
        try:
            trials += [json.loads(line)] if line.strip() else []
        except (ValueError, RecursionError):
            if number < len(lines):
                raise ValueError(f"{path}, line {number}: this is not valid JSON") from None
    try:
        return parse_run(head | {"trials": trials} if trials and isinstance(head, dict) else head)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def write_run(run: Run, path: str | os.PathLike[str]) -> None:
    """Replace the file in one step, so that an interruption here loses no trial."""
    lines = [file_line(run.model_copy(update={"trials": []})), *map(file_line, run.trials)]
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"a run is saved in an ordinary file, which {path} is not")
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    draft.write_bytes(b"".join(lines))
    draft.replace(target)


def file_line(record: Run | Trial) -> bytes:
    # In ASCII, so that a line cut at any byte still decodes.
    return json.dumps(record.model_dump(mode="json", exclude={"trials"})).encode() + b"\n"
