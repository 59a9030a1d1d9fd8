"""A config file that has been checked, with its evaluators identified, and how it comes into force."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from spanloop_collector.online.process import EvaluatorProcess, ProcessLost
from spanloop_collector.services.datasets.editing import create_dataset
from spanloop_collector.services.errors import Invalid
from spanloop_collector.services.page_rules import loaded
from spanloop_collector.settings import StartupError
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules.versions import SECOND_NS, RuleVersion, add_versions, current_rules
from spanloop_evals._config import (
    Config,
    ConfigError,
    EvaluatorInfo,
    PageRule,
    RuleSource,
    describe_evaluator,
    is_http_url,
    read_config,
)

RuleKey = tuple[str, str]  # its project and its name
Stamps = dict[Path, tuple[int, int] | None]


@dataclass(frozen=True, slots=True)
class LiveRule:
    """A rule with its evaluator and its stored version. Two are equal when a running one need not be restarted."""

    source: RuleSource
    info: EvaluatorInfo
    stored: RuleVersion
    code: Stamps


@dataclass(frozen=True, slots=True)
class Plan:
    config: Config
    rules: list[LiveRule]
    webhook_url: str | None = field(repr=False)
    files: Stamps  # as they were read


def stamps(files: Iterable[Path]) -> Stamps:
    def stamp(file: Path) -> tuple[int, int] | None:
        try:
            status = file.stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size

    return {file: stamp(file) for file in files}


def read_plan(path: Path, stopping: threading.Event) -> Plan:
    """Read and check a config file, or raise StartupError.

    Users' modules are imported in a process of their own, so an edit is always seen.
    """
    files = stamps([path])
    try:
        config = read_config(path)
    except ConfigError as mistake:
        raise StartupError(str(mistake)) from None
    url = config.alerts.webhook_url
    if variable := config.alerts.webhook_url_env:
        url = os.environ.get(variable, "").strip()
        if not is_http_url(url):
            raise StartupError(f"{path}: alerts.webhook_url_env: that environment variable does not hold a URL")
    sources = [RuleSource.of(rule, config, path.absolute().parent.resolve()) for rule in config.rules]
    if not sources:
        return Plan(config, [], url, files)
    try:
        with closing(EvaluatorProcess(config.online.evaluator_memory_mb)) as process:
            evaluators, error, modules = process.load(sources, stopping)
    except ProcessLost as lost:
        raise StartupError(f"{path}: the rules' evaluators cannot be imported: {lost}") from None
    if error:
        place = len(evaluators)
        raise StartupError(f"{path}: rules[{place}].evaluator (rule {config.rules[place].name!r}): {error}")
    code = stamps(modules)
    rules = [
        LiveRule(source, info, _stored(config, source, info), code if ":" in source.rule.evaluator else {})
        for source, info in zip(sources, evaluators, strict=True)
    ]
    return Plan(config, rules, url, files | code)


def with_page_rules(plan: Plan, made: Mapping[RuleKey, PageRule]) -> tuple[Plan, dict[RuleKey, str]]:
    """Return the plan with the pages' rules, and why any cannot run. A file's rule wins its name."""
    rules, problems = list(plan.rules), {}
    for key in sorted(made.keys() - {(rule.project, rule.name) for rule in plan.config.rules}):
        try:
            source, evaluator = loaded(made[key], plan.config, key[0])
        except Invalid as error:
            problems[key] = str(error)
        else:
            info = describe_evaluator(source.rule, evaluator)
            rules.append(LiveRule(source, info, _stored(plan.config, source, info), {}))
    return replace(plan, rules=rules), problems


def bring_into_force(
    store: Store, plan: Plan, at_ns: int, stays: Callable[[RuleKey], bool] = lambda key: False
) -> None:
    """Store what differs from the rules in force, and end those that the plan lacks, unless one `stays`.

    Processes that share a file agree, so only the first writes.
    """
    for rule in (live.source.rule for live in plan.rules):
        for dataset in {rule.dataset, rule.regression_dataset} - {None}:
            create_dataset(store, rule.project, str(dataset))
    in_force = {(rule.project, rule.rule): rule for rule in current_rules(store)}
    changes = []
    for new in (rule.stored for rule in plan.rules):
        old = in_force.pop((new.project, new.rule), None)
        if old is None:
            changes.append(replace(new, since_ns=at_ns))
        elif replace(old, since_ns=0, rate=old.sample) != new:
            same_budget = (old.daily_budget, old.daily_budget_usd) == (new.daily_budget, new.daily_budget_usd)
            rate = min(old.rate, new.sample) if same_budget and old.rate < old.sample else new.sample
            changes.append(replace(new, since_ns=max(at_ns, old.since_ns + 1), rate=rate))
    ended = (old for key, old in in_force.items() if not stays(key))
    changes += [replace(old, since_ns=max(at_ns, old.since_ns + 1), active=False) for old in ended]
    add_versions(store, changes)


def _stored(config: Config, source: RuleSource, info: EvaluatorInfo) -> RuleVersion:
    rule = source.rule
    quiet, rootless_quiet = config.online.waits(rule.level)
    return RuleVersion(
        project=rule.project,
        rule=rule.name,
        level=rule.level,
        evaluator=info.name,
        version=info.version,
        guardrail=info.guardrail,
        dataset=rule.dataset or "",
        sample=rule.sample,
        rate=rule.sample,
        on_error=rule.on_error,
        on_thumbs_down=rule.on_thumbs_down,
        conditions=tuple(rule.where.conditions),
        # A late span means a second evaluation, so what is paid for waits for quiet whatever the SDK says.
        is_prompt=rule.level != "session" and not (info.is_judge or rule.daily_budget or rule.daily_budget_usd),
        quiet_ns=round(quiet * SECOND_NS),
        rootless_quiet_ns=round(rootless_quiet * SECOND_NS),
        daily_budget=rule.daily_budget,
        daily_budget_usd=rule.daily_budget_usd,
    )
