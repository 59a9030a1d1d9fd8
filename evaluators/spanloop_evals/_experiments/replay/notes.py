"""What a report and a comparison say of replay."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from spanloop_evals._experiments.runs import Run, Trial
from spanloop_evals._render import counted, some_of

_SOURCES = {
    "recording": "from the recording",
    "matcher": "by a matcher",
    "stub": "by a stub",
    "borrowed": "borrowed from other cases",
    "live": "by live reads",
    "captured": "captured writes, with a stand-in result",
    "unguarded": "run for real, unguarded",
    "unanswered": "not answered",
}
_MOST_NAMES = 20


def count_answers(trials: Sequence[Trial]) -> dict[str, int]:
    counts = sum((Counter(trial.answers) for trial in trials), Counter[str]())
    return {source: counts[source] for source in _SOURCES if counts[source]}


def describe_answers(answers: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {_SOURCES[source]}" for source, count in answers.items())


def count_remedies(trials: Sequence[Trial]) -> dict[str, int]:
    """Return, for each flag, the number of trials in which it would have answered every call that went unanswered."""
    counts: Counter[str] = Counter()
    for trial in trials:
        remedies = [call.get("remedies") or [] for call in trial.unanswered]
        counts.update(flag for flag in (remedies[0] if remedies else ()) if all(flag in each for each in remedies))
    return dict(counts.most_common())


def reliance(trials: Sequence[Trial], subject: str) -> str | None:
    """Return a sentence that says how many of the verdicts rest on answers that production did not give."""
    resting = [
        t for t in trials if t.outcome in ("pass", "fail") and (t.answers.get("borrowed") or t.answers.get("captured"))
    ]
    kinds = [
        word
        for source, word in (("borrowed", "borrowed"), ("captured", "stand-in"))
        if source in count_answers(resting)
    ]
    return f"{subject} rests on {' and '.join(kinds)} answers in {counted(len(resting), 'trial')}." if resting else None


def replay_notes(run: Run, trials: Sequence[Trial]) -> list[str]:
    notes = [reliance(trials, "The result"), _unanswered(trials)]
    if recorded := sum(trial.recorded_model_calls for trial in trials):
        notes.append(
            f"{counted(recorded, 'model call')} had a recorded reply, and the tokens and cost of production's."
        )
    if differing := [trial for trial in trials if trial.differing_requests]:
        first = differing[0]
        notes.append(
            f"In {counted(len(differing), 'trial')} a request was not the recorded one, so a model might have replied "
            f"otherwise. In {first.case_id}, {first.differing_requests[0]}."
        )
    if hosts := sorted({host for trial in trials for host in trial.hosts}):
        notes.append(f"Outside of any tool, and so unguarded, the trials contacted: {_listed(hosts)}.")
    if programs := sorted({program for trial in trials for program in trial.programs}):
        notes.append(
            f"Outside of any tool, the trials ran: {_listed(programs)}. "
            "Replay guards only the tools of Python programs that import spanloop."
        )
    if run.earlier_processes:
        notes.append(
            f"Child processes had started before the run ({run.earlier_processes}). Replay guards only the work that "
            "is handed to them through a pool."
        )
    return list(filter(None, notes))


def _unanswered(trials: Sequence[Trial]) -> str | None:
    if not (calls := Counter(call["name"] for trial in trials for call in trial.unanswered)):
        return None
    names = some_of([f"{name} ({count})" for name, count in calls.most_common()])
    flags = [f"{flag} would save {counted(count, 'trial')}" for flag, count in count_remedies(trials).items()]
    saved = f" As far as they had come, {'; '.join(flags[:6])}." if flags else ""
    return (
        f"Replay had no answer for calls of {names}.{saved} You can also say which arguments must agree "
        "(--match TOOL=ARG,ARG), or give an answer (--stub TOOL=module:name)."
    )


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more
