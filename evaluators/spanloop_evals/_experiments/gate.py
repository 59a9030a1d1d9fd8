"""The release gate: two runs, paired by case, and the first verdict that holds."""

from __future__ import annotations

import math
import os
from collections import Counter, defaultdict
from dataclasses import dataclass

from spanloop_evals._experiments.comparisons import (
    CaseChange,
    Comparison,
    Difference,
    IssueChange,
    Mismatches,
    NumberChange,
    Status,
    Verdict,
)
from spanloop_evals._experiments.figures import (
    Slots,
    cases_by_issue,
    count_passes,
    explaining_trial,
    failed_guardrails,
    values_by_case,
)
from spanloop_evals._experiments.replay.notes import reliance
from spanloop_evals._experiments.reports import Report
from spanloop_evals._experiments.runs import Run, Trial, read_run
from spanloop_evals._render import counted, some_of
from spanloop_evals._statistics import chance_of_gain, corrected_level, distribution_of, mean_change, mean_interval

# One side of a 95% interval. The overall test gets this much and the groups share as much again, so 5% in all.
_LEVEL = 0.025
_MOST_CASES = 1_000_000
_CHOSEN_FOR_FAILING = (
    "These traces were chosen for failing, and some would pass by chance if production ran again. "
    "Add them to a dataset, run both agents on it, and compare the runs."
)


@dataclass(frozen=True, slots=True)
class _Pair:
    """A case's change in passes, at its worst and best over the trials that gave no verdict."""

    change: CaseChange
    groups: list[str]
    worst: int
    best: int


def compare(
    base: Report | Run | str | os.PathLike[str], new: Report | Run | str | os.PathLike[str], *, margin: float = 0.05
) -> Comparison:
    """Say whether the new run is better or worse than the base, case by case.

    Args:
        base: The report of an experiment, or the path of its run file.
        new: The same, of the run to judge.
        margin: The drop in pass rate, from 0 to 1, that the verdict "no_regression" must rule out.
    """
    return compare_runs(_run_of(base), _run_of(new), margin)


def _run_of(given: Report | Run | str | os.PathLike[str]) -> Run:
    if isinstance(given, Report):
        return given.run
    return given if isinstance(given, Run) else read_run(given)


def compare_runs(base: Run, new: Run, margin: float, base_chosen_for_failing: bool = False) -> Comparison:
    """Give the first verdict that holds. A base that was chosen for failing can show a drop, but never its absence."""
    if not 0 < margin < 1:
        raise ValueError(f"the margin is a share between 0 and 1, such as 0.05 for 5 points, not {margin}")
    # The test needs a change to be as likely as its opposite, which holds only for equal numbers of trials.
    size = min(base.trials_per_case, new.trials_per_case)
    pairs, mismatches = _pair_up(base, new, size)
    overall = _difference("overall", pairs, size, _LEVEL)
    groups = _group_differences(pairs, size)
    trials = [trial for slots in new.by_case().values() for trial in slots if trial]
    guardrails: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for trial in trials:
        for name in failed_guardrails(trial) if trial.outcome == "fail" else ():
            guardrails[name][trial.case_id] = None
    incomparable = _why_incomparable(pairs, mismatches, base, new)
    verdict: Verdict
    needed = None
    if guardrails:
        failures = [f"{name} in {counted(len(ids), 'case')}" for name, ids in guardrails.items()]
        verdict, reason = "blocked", f"The new run fails a guardrail: {some_of(failures)}."
    elif incomparable:
        verdict, reason = "inconclusive", incomparable
    elif drops := [part for part in [overall, *groups] if part.regressed]:
        verdict, reason = "regressed", f"A significant drop: {some_of([part.name for part in drops])}."
    elif undecided := _why_undecided(pairs, trials, size, margin):
        verdict, reason = "inconclusive", undecided
    elif base_chosen_for_failing:
        verdict, reason = "inconclusive", _CHOSEN_FOR_FAILING
    else:
        verdict = _verdict([pair.worst for pair in pairs], size, margin)
        needed = _cases_needed(pairs, size, margin) if verdict == "inconclusive" else None
        reason = _reason(verdict, margin, len(pairs), needed)
    both = [trial for run in (base, new) for slots in run.by_case().values() for trial in slots if trial]
    if rests := reliance(both, "This verdict"):
        reason = f"{reason} {rests}"
    return Comparison(
        verdict=verdict,
        reason=reason,
        comparable=incomparable is None,
        base_run_id=base.run_id,
        new_run_id=new.run_id,
        margin=margin,
        overall=overall,
        groups=groups,
        cases_needed=needed,
        guardrail_failures={name: list(ids) for name, ids in guardrails.items()},
        mismatches=mismatches,
        changed_versions=_changed_versions(base, new),
        notes=_notes(base, new, mismatches),
        cases=[pair.change for pair in pairs],
        numbers=_number_changes(base, new, [pair.change.id for pair in pairs], mismatches),
        issues=[] if incomparable else _issue_changes(new, pairs),
    )


def _issue_changes(new: Run, pairs: list[_Pair]) -> list[IssueChange]:
    by_id, changes = {pair.change.id: pair.change for pair in pairs}, []
    for issue, ids in cases_by_issue(new):
        if not (cases := [by_id[id] for id in ids if id in by_id]):
            continue
        before, after = (
            sum(one.base_passed == one.trials for one in cases),
            sum(one.new_passed == one.trials for one in cases),
        )
        is_mended = any(one.status == "fixed" for one in cases)
        status = "worse" if after < before else "not fixed" if after < len(cases) else "not reproduced"
        if is_mended and after > before:
            status = "fixed" if after == len(cases) else "partly fixed"
        counts = {"cases": len(cases), "base_passed": before, "new_passed": after}
        changes.append(IssueChange.model_validate({**dict(issue), "status": status, **counts}))
    return changes


def _number_changes(base: Run, new: Run, paired: list[str], mismatches: Mismatches) -> list[NumberChange]:
    trials = [[trial for slots in run.by_case().values() for trial in slots if trial] for run in (base, new)]
    changes = []
    for name in (one.name for one in new.evaluators if one.name not in mismatches.evaluators):
        old, now = (values_by_case(name, of_run) for of_run in trials)
        both = [(old[id], now[id]) for id in paired if id in old and id in now]
        before, after = distribution_of(pair[0] for pair in both), distribution_of(pair[1] for pair in both)
        if before and after:
            difference, interval = mean_change(both)
            changes.append(
                NumberChange(evaluator=name, base=before, new=after, difference=difference, interval=interval)
            )
    return changes


def _pair_up(base: Run, new: Run, size: int) -> tuple[list[_Pair], Mismatches]:
    old_cases, new_cases = ({case.id: case for case in run.cases} for run in (base, new))
    old_trials, new_trials = base.by_case(), new.by_case()
    pairs, changed, unscored = [], [], []
    for id in sorted(old_cases.keys() & new_cases.keys()):
        before, after = old_trials[id][:size], new_trials[id][:size]
        if old_cases[id].content_hash != new_cases[id].content_hash:
            changed.append(id)
        elif all(trial and trial.outcome == "skipped" for trial in [*before, *after]):
            unscored.append(id)
        else:
            pairs.append(_pair(id, new_cases[id].groups, before, after))
    return pairs, Mismatches(
        only_in_base=sorted(old_cases.keys() - new_cases.keys()),
        only_in_new=sorted(new_cases.keys() - old_cases.keys()),
        changed_cases=changed,
        unscored_cases=unscored,
        evaluators=_changed(*({one.name: one.version_and_scope for one in run.evaluators} for run in (base, new))),
    )


def _pair(id: str, groups: list[str], before: Slots, after: Slots) -> _Pair:
    old, new = count_passes(before), count_passes(after)
    old_open, new_open = (sum(not t or t.outcome not in ("pass", "fail") for t in slots) for slots in (before, after))
    worst, best = new - old - old_open, new + new_open - old
    status: Status = "fixed" if worst > 0 else "broken" if best < 0 else "unchanged" if worst == best else "undecided"
    explaining = explaining_trial(after) or explaining_trial(before)
    reason = explaining.reason if explaining else "a trial did not run" if worst != best else None
    change = CaseChange(id=id, status=status, base_passed=old, new_passed=new, trials=len(after), reason=reason)
    return _Pair(change, groups, worst, best)


def _changed_versions(base: Run, new: Run) -> dict[str, tuple[str | None, str | None]]:
    """Return the versions that differ. Trials show only the tools that they called, so only those in both can."""
    shared = base.called_tools() & new.called_tools()
    return _changed(base.all_versions(shared), new.all_versions(shared))


def _changed(base: dict[str, str], new: dict[str, str]) -> dict[str, tuple[str | None, str | None]]:
    return {key: (base.get(key), new.get(key)) for key in sorted(base | new) if base.get(key) != new.get(key)}


def _interval(changes: list[int], size: int, scale: float = 1) -> tuple[float, float]:
    return mean_interval({change / size: count * scale for change, count in Counter(changes).items()}, -1, 1)


def _chance_of_drop(changes: list[int]) -> float:
    return chance_of_gain(Counter(-change for change in changes))


def _difference(name: str, pairs: list[_Pair], size: int, level: float) -> Difference:
    old, new = sum(pair.change.base_passed for pair in pairs), sum(pair.change.new_passed for pair in pairs)
    trials = len(pairs) * size
    worst, best = [pair.worst for pair in pairs], [pair.best for pair in pairs]
    statuses = Counter(pair.change.status for pair in pairs)
    p_drop = _chance_of_drop(best)
    return Difference(
        name=name,
        cases=len(pairs),
        base_pass_rate=old / trials if trials else None,
        new_pass_rate=new / trials if trials else None,
        difference=(new - old) / trials if trials else None,
        interval=(_interval(worst, size)[0], _interval(best, size)[1]),
        fixed=statuses["fixed"],
        broken=statuses["broken"],
        unchanged=statuses["unchanged"],
        undecided=statuses["undecided"],
        p_drop=p_drop,
        p_gain=chance_of_gain(Counter(worst)),
        regressed=p_drop <= level,
    )


def _by_group(pairs: list[_Pair]) -> dict[str, list[_Pair]]:
    members = defaultdict(list)
    for pair in pairs:
        for name in pair.groups:
            members[name].append(pair)
    return dict(sorted(members.items()))


def _group_differences(pairs: list[_Pair], size: int) -> list[Difference]:
    groups = _by_group(pairs)
    level = corrected_level(_LEVEL, [sum(pair.best != 0 for pair in members) for members in groups.values()])
    return [_difference(name, members, size, level) for name, members in groups.items()]


def _why_incomparable(pairs: list[_Pair], mismatches: Mismatches, base: Run, new: Run) -> str | None:
    if mismatches.evaluators:
        names = some_of(list(mismatches.evaluators))
        return f"The runs were not judged by the same evaluator versions ({names}). Run both with the same ones."
    for name, run in (("base", base), ("new", new)):
        if not any(trial.outcome in ("pass", "fail") for trial in run.trials):
            return f"Nothing was scored in the {name} run."
    return None if pairs else "The runs share no scored case with the same id and content."


def _why_undecided(pairs: list[_Pair], trials: list[Trial], size: int, margin: float) -> str | None:
    """Say why the trials without a verdict could change the answer, if they could."""
    # A guardrail may fail on an unreplayable trial only because a tool gave no answer, so that proves nothing.
    unsure = [
        trial.case_id
        for trial in trials
        if failed_guardrails(trial) or any(result.guardrail and result.outcome == "error" for result in trial.results)
    ]
    if unsure:
        ids = some_of(list(dict.fromkeys(unsure)))
        return f"A guardrail met an evaluator error, or failed on an unreplayable trial: {ids}."
    open_ids = [pair.change.id for pair in pairs if pair.worst != pair.best]
    if not open_ids:
        return None
    worst, best = [pair.worst for pair in pairs], [pair.best for pair in pairs]
    groups = [[pair.worst for pair in members] for members in _by_group(pairs).values()]
    level = corrected_level(_LEVEL, [sum(change != 0 for change in changes) for changes in groups])
    could_drop = _chance_of_drop(worst) <= _LEVEL or any(_chance_of_drop(changes) <= level for changes in groups)
    if could_drop or _verdict(worst, size, margin) != _verdict(best, size, margin):
        causes = "unreplayable, skipped, unfinished or met an error"
        return f"Trials that were {causes} could change the answer, in {some_of(open_ids)}."
    return None


def _verdict(changes: list[int], size: int, margin: float) -> Verdict:
    if chance_of_gain(Counter(changes)) <= _LEVEL:
        return "improved"
    return "no_regression" if _interval(changes, size)[0] > -margin else "inconclusive"


def _cases_needed(pairs: list[_Pair], size: int, margin: float) -> int | None:
    """Return about how many cases that changed as these did would rule out the margin or show a drop."""
    changes = [pair.worst for pair in pairs]
    cases = len(pairs)
    while (cases := math.ceil(cases * 1.1)) <= _MOST_CASES:
        low, high = _interval(changes, size, cases / len(pairs))
        # The exact test cannot call fewer than six changes significant, whatever the interval says.
        if low > -margin or (high < 0 and sum(map(bool, changes)) * cases / len(pairs) >= 6):
            return cases
    return None


def _reason(verdict: Verdict, margin: float, cases: int, needed: int | None) -> str:
    drop = f"a drop of more than {margin * 100:g} points"
    if verdict == "improved":
        return "A significant gain, and no significant drop in any group."
    if verdict == "no_regression":
        return f"The interval excludes {drop}."
    more = (
        f"About {needed:,} cases would decide." if needed else "No practical number of cases would: widen the margin."
    )
    return f"{counted(cases, 'case')} can neither show a change nor exclude {drop}. {more}"


def _notes(base: Run, new: Run, mismatches: Mismatches) -> list[str]:
    left_out = {
        "only in the base run": mismatches.only_in_base,
        "only in the new run": mismatches.only_in_new,
        "whose content differs between the runs": mismatches.changed_cases,
        "that every evaluator skipped": mismatches.unscored_cases,
    }
    notes = [
        f"Not compared: {counted(len(ids), 'case')} {why}: {some_of(ids)}." for why, ids in left_out.items() if ids
    ]
    for name, (old, now) in mismatches.evaluators.items():
        notes.append(f"Evaluator {name} differs: {old or 'absent'} in the base run, {now or 'absent'} in the new.")
    if base.trials_per_case != new.trials_per_case:
        sizes = base.trials_per_case, new.trials_per_case
        notes.append(
            f"The runs have {sizes[0]} and {sizes[1]} trials a case; the first {min(sizes)} of each are paired."
        )
    if base.replay != new.replay:
        notes.append(f"Only the {'base' if base.replay else 'new'} run was under replay.")
    if base.run_id == new.run_id:
        notes.append("Both are the same run.")
    return notes
