"""Rules that are made in the pages. Each save is a version, and the last one that was turned on or paused runs."""

from __future__ import annotations

from typing import Literal, NamedTuple

from pydantic import ValidationError

from spanloop_collector.services.errors import Conflict, Invalid, NotFound
from spanloop_collector.store.admin.edits import Editor, add_edit, list_edits
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules.versions import current_rules
from spanloop_collector.store.traces.outside_scores import outside_names
from spanloop_evals import checks
from spanloop_evals._config import MAX_RULES, Config, PageRule, RuleSource, load_rule
from spanloop_evals._data import first_problem
from spanloop_evals._evaluation import Evaluator

State = Literal["draft", "on", "paused"]


class SavedVersion(NamedTuple):
    number: int
    state: State
    rule: PageRule
    at_ns: int
    author: str
    by_key: str


def histories(store: Store, project: str | None, name: str | None = None) -> dict[tuple[str, str], list[SavedVersion]]:
    """Return each rule's versions, oldest first, by its project and name."""
    found: dict[tuple[str, str], list[SavedVersion]] = {}
    for edit in list_edits(store, project, "rule", name):
        versions, rule = found.setdefault((edit.project, edit.name), []), PageRule.model_validate(edit.body["rule"])
        versions.append(SavedVersion(len(versions) + 1, edit.body["state"], rule, edit.at_ns, edit.author, edit.by_key))
    return found


def saved_versions(store: Store, project: str, name: str) -> list[SavedVersion]:
    """Return one rule's versions, oldest first. A rule that was not made in the pages has none."""
    return histories(store, project, name).get((project, name), [])


def is_in_the_file(config: Config, project: str, name: str) -> bool:
    """Tell whether spanloop.toml has a rule of this name, which takes the place of one from the pages."""
    return any((each.project, each.name) == (project, name) for each in config.rules)


def history(store: Store, project: str, name: str) -> list[SavedVersion]:
    if not (versions := saved_versions(store, project, name)):
        raise NotFound(f"no rule {name[:64]!r} was made in the pages; those of spanloop.toml are changed in that file")
    return versions


def running(versions: list[SavedVersion]) -> SavedVersion | None:
    return next((each for each in reversed(versions) if each.state != "draft"), None)


def rules_to_run(store: Store) -> dict[tuple[str, str], PageRule]:
    """Return the rules of every project that have been turned on. One that is paused samples nothing."""
    found = {key: version for key, versions in histories(store, None).items() if (version := running(versions))}
    return {
        key: each.rule.model_copy(update={"sample": 0.0} if each.state == "paused" else {})
        for key, each in found.items()
    }


def loaded(rule: PageRule, config: Config, project: str) -> tuple[RuleSource, Evaluator]:
    """Return a rule's source and evaluator, or raise Invalid. Only spanloop's own code is imported."""
    if rule.check and rule.check not in checks.__all__:
        raise Invalid(f"there is no built-in check {rule.check!r}")
    try:
        source = rule.source(config, project)
        return source, load_rule(source)
    except ValidationError as error:
        raise Invalid(first_problem(error)) from None
    except ValueError as error:
        raise Invalid(str(error)) from None


def create(store: Store, project: str, config: Config, rule: PageRule, by: Editor) -> int:
    made = histories(store, project)
    taken = {*(name for _, name in made), *(each.rule for each in current_rules(store, project)), "overall"}
    if rule.name in taken or rule.name in outside_names(store, project):
        raise Conflict(f"a rule or a score is already called {rule.name}; choose another name")
    if len(made) >= MAX_RULES:
        raise Conflict(f"a project can have {MAX_RULES} rules that are made in the pages; change one of those instead")
    return save(store, project, config, rule, "draft", by)


def save(store: Store, project: str, config: Config, rule: PageRule, state: State, by: Editor) -> int:
    """Add a version unless it repeats the last, and return its number. Nothing is overwritten, so none can clash."""
    if is_in_the_file(config, project, rule.name):
        raise Conflict(f"spanloop.toml has a rule called {rule.name}, which takes this one's place; change it there")
    if state != "paused":  # a rule that has lost its judge can still be paused
        loaded(rule, config, project)
    versions = saved_versions(store, project, rule.name)
    if versions and versions[-1].rule == rule and state in ("draft", versions[-1].state):
        return len(versions)
    after_ns = versions[-1].at_ns if versions else 0
    add_edit(store, project, "rule", rule.name, by, after_ns, state=state, rule=rule.model_dump(exclude_defaults=True))
    return len(versions) + 1
