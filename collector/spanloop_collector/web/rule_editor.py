"""Writing a rule in the pages, trying it, marking its verdicts, and turning it on."""

from __future__ import annotations

from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import Depends, Form, Request, Response
from starlette.datastructures import FormData

from spanloop_collector.services import page_rules
from spanloop_collector.services.datasets.naming import typed_name
from spanloop_collector.services.errors import Forbidden, Invalid, NotFound, as_invalid
from spanloop_collector.services.issues.analysis import Analysis
from spanloop_collector.services.issues.rubric import draft_criteria, short_name
from spanloop_collector.services.page_rules import SavedVersion
from spanloop_collector.services.review import Answer, find_label, save_answer
from spanloop_collector.services.tryouts import Tryout
from spanloop_collector.store import TooLarge
from spanloop_collector.store.traces import browse
from spanloop_collector.store.traces.previews import previews_by_id
from spanloop_collector.web import rule_form
from spanloop_collector.web.context import PageContext, Reading, Writing
from spanloop_collector.web.filtering import PageNumber, paged
from spanloop_collector.web.forms import Text, page_router
from spanloop_collector.web.templating import link, segment
from spanloop_evals._calibration import LabelKey
from spanloop_evals._config import PageRule, Where, describe_evaluator
from spanloop_evals._issues import DETECTORS, ERRORS, EVALUATOR
from spanloop_evals._judge import BUILT_IN
from spanloop_evals._statistics import in_holdout

router = page_router()

VERDICTS_PER_PAGE = 40


async def _fields(request: Request) -> FormData:
    return await request.form()


Fields = Annotated[FormData, Depends(_fields)]
Number = Annotated[int, Form()]


@router.get("/new-rule")
def new_rule(context: Reading, start: str | None = None, issue: str | None = None) -> Response:
    """Offer the ways to start, or the editor. `start` is "words", or the name of a built-in judge or check."""
    values: dict[str, Any] = {"name": "", "judge": next(iter(context.online.judges), None), "sees": ["input", "output"]}
    if issue:
        values |= _from_issue(context, issue)
    elif start in BUILT_IN:
        values |= {"name": start, "builtin": start, "sees": list(BUILT_IN[start].sees)}
    elif start in rule_form.CHECKS:
        values = {"name": start.replace("_", "-"), "check": start}
    elif start != "words":
        judges = {name: question for name, question in BUILT_IN.items() if "expected" not in question.sees}
        return context.render(
            "rule_starts.html", built_in=judges, checks=rule_form.CHECKS, has_model=bool(context.online.judges)
        )
    return context.render("rule_editor.html", saved=None, **_editor(context, PageRule.model_construct(**values)))


@router.post("/new-rule")
def create(context: Writing, form: Fields, name: Text = "") -> Response:
    rule = rule_form.rule_from(form, typed_name(name))
    page_rules.create(context.store, context.project, context.online.config, rule, context.editor)
    return context.redirect(_editor_url(rule.name), "Saved as version 1. It scores nothing until you turn it on.")


@router.get("/rules/{name}/edit")
def editor(
    context: Reading, name: str, version: int | None = None, against: int | None = None, page: PageNumber = 1
) -> Response:
    versions = page_rules.history(context.store, context.project, name)
    saved = _numbered(versions, version)
    values: dict[str, Any] = {
        "saved": saved,
        "versions": versions,
        "running": page_rules.running(versions),
        "tried": None,
        "problem": None,
    }
    try:
        values["tried"] = _tried(context, versions, saved, against, page)
    except (Invalid, TooLarge) as error:
        values["problem"] = str(error)
    datasets = browse.dataset_names(context.store, context.project)
    return context.render(
        "rule_editor.html", datasets=datasets, author=context.author, **values, **_editor(context, saved.rule)
    )


@router.post("/rules/{name}/edit")
def save(context: Writing, name: str, form: Fields) -> Response:
    versions = page_rules.history(context.store, context.project, name)
    rule = rule_form.rule_from(form, name, versions[-1].rule)
    number = page_rules.save(context.store, context.project, context.online.config, rule, "draft", context.editor)
    notice = (
        f"Saved as version {number}. Live traffic is not affected."
        if number > len(versions)
        else "Nothing has changed."
    )
    return context.redirect(_editor_url(name, number), notice)


@router.post("/rules/{name}/try")
def try_out(
    context: Writing, name: str, version: Number, choice: Annotated[Literal["recent", "known"], Form()]
) -> Response:
    rule, online = _numbered(page_rules.history(context.store, context.project, name), version).rule, context.online
    _require_scope(context, rule)
    source, evaluator = page_rules.loaded(rule, online.config, context.project)
    info, memory_mb = describe_evaluator(source.rule, evaluator), online.config.online.evaluator_memory_mb
    online.tryouts.start(source, info, choice, memory_mb, context.editor)
    return context.redirect(_editor_url(name, version))


@router.post("/rules/{name}/mark")
def mark(
    context: Writing,
    name: str,
    trace_id: Text,
    verdict: Annotated[Literal["pass", "fail"], Form()],
    span: Text = "",
    session: Text = "",
    back: Text = "/rules",
) -> Response:
    """Say what the verdict should be. That is a label, so it counts for every version."""
    with as_invalid():
        key = LabelKey(
            trace_id=trace_id,
            span_id=span or None,
            session_id=session or None,
            rule=name,
            author=context.author or None,
        )
    earlier = find_label(context.store, context.project, key)
    answer = Answer(verdict=verdict, note=(earlier and earlier.note) or "", selected_by="filter")
    save_answer(context.store, context.project, key, answer, context.caller.key_label)
    return context.redirect(back)


@router.post("/rules/{name}/on")
def turn_on(
    context: Writing,
    name: str,
    version: Number,
    percent: Annotated[float, Form(gt=0, le=100)],
    daily_budget: Text = "",
    daily_budget_usd: Text = "",
    dataset: Text = "",
) -> Response:
    rule = _numbered(page_rules.history(context.store, context.project, name), version).rule
    limits = {"daily_budget": daily_budget, "daily_budget_usd": daily_budget_usd, "dataset": typed_name(dataset)}
    given = {key: text.strip() or None for key, text in limits.items()}
    return _switch(
        context, rule_form.checked(rule.model_dump(exclude_defaults=True) | given | {"sample": percent / 100}), "on"
    )


@router.post("/rules/{name}/switch")
def pause_or_resume(context: Writing, name: str, state: Annotated[Literal["on", "paused"], Form()]) -> Response:
    if not (running := page_rules.running(page_rules.history(context.store, context.project, name))):
        raise Invalid("this rule has never been turned on")
    return _switch(context, running.rule, state)


@router.get("/rules/{name}/toml")
def download(context: Reading, name: str, version: int | None = None) -> Response:
    rule = _numbered(page_rules.history(context.store, context.project, name), version).rule
    with as_invalid():  # the config belongs to whoever runs the collector, so only an admin gets the endpoint
        text = rule.toml(context.online.config, context.project, with_endpoint=context.caller.may("admin"))
    return Response(
        text, media_type="application/toml", headers={"content-disposition": f"attachment; filename={rule.name}.toml"}
    )


def _switch(context: PageContext, rule: PageRule, state: page_rules.State) -> Response:
    if state == "on":
        _require_scope(context, rule)
    page_rules.save(context.store, context.project, context.online.config, rule, state, context.editor)
    context.online.reread_page_rules()
    notice = "It now scores new traffic." if state == "on" else "Paused. What it had already sampled is still scored."
    return context.redirect(f"/rules/{segment(rule.name)}", notice)


def _require_scope(context: PageContext, rule: PageRule) -> None:
    if rule.judge and not context.caller.may("admin"):
        raise Forbidden("a judge spends money, so this needs a key with the admin scope")


def _numbered(versions: list[SavedVersion], number: int | None) -> SavedVersion:
    """Return a version, by default the last that was not a mere pause."""
    if number is None:
        return next(each for each in reversed(versions) if each.state != "paused")
    if not 1 <= number <= len(versions):
        raise NotFound(f"this rule has the versions 1 to {len(versions)}")
    return versions[number - 1]


def _editor_url(name: str, version: int | None = None) -> str:
    return link(f"/rules/{segment(name)}/edit", version=version)


def _editor(context: PageContext, rule: PageRule) -> dict[str, Any]:
    return {
        "rule": rule,
        "models": {name: rubric.model for name, rubric in context.online.judges.items()},
        "question": BUILT_IN.get(rule.builtin or ""),
        "about_check": rule_form.CHECKS.get(rule.check or ""),
        "options": rule_form.options_of(rule.check) if rule.check else [],
        "where": rule_form.WHERE,
        "names": browse.recent_names(context.store, context.project),
    }


def _from_issue(context: PageContext, issue_id: str) -> dict[str, Any]:
    """Start from what finds an issue: its detector, or else a judge that is told of it."""
    cause = Analysis(context.store, context.project).cause(issue_id)
    place = cause.signature.place if cause.signature else None
    values: dict[str, Any] = {
        "name": short_name(cause),
        "where": Where.model_validate({"service": (place and place.service) or None}),
    }
    if place and place.source == "detector" and place.name not in ("", "thumbs_down"):
        detectors = [place.name] if place.name in DETECTORS else list(ERRORS)
        return values | {"judge": None, "check": EVALUATOR, "options": {"detectors": detectors}}
    criteria, fail_criteria = draft_criteria(cause)
    return values | {
        "criteria": criteria,
        "fail_criteria": "\n".join(fail_criteria),
        "sees": ["input", "output", "tool_calls"],
    }


def _tried(
    context: PageContext, versions: list[SavedVersion], saved: SavedVersion, against: int | None, page: int
) -> dict[str, Any]:
    """Return a version's verdicts, beside those of another: by default the last one before it that has any."""
    config, project = context.online.config, context.project
    source, evaluator = page_rules.loaded(saved.rule, config, project)
    tryout = Tryout(context.store, source.rule, describe_evaluator(source.rule, evaluator))
    others: dict[str, int] = {}  # the latest number of each other evaluator that has been tried
    for each in versions[-50:]:
        with suppress(Invalid):
            version = page_rules.loaded(each.rule, config, project)[1].version
            others |= {version: each.number} if version != evaluator.version and tryout.of_version(version) else {}
    numbers = {number: version for version, number in others.items()}
    against = (
        against if against in numbers else max((number for number in numbers if number < saved.number), default=None)
    )
    compared = [numbers[against], evaluator.version] if against else [evaluator.version]
    sides = [tryout.of_version(version) for version in compared]
    items = {each.item: each for each in tryout.verdicts if each.version in compared and not in_holdout(each.unit)}
    flipped = {id for id in items if {side[id].outcome for side in sides if id in side} == {"pass", "fail"}}
    paging = paged(sorted(items.values(), key=lambda each: each.item not in flipped), page, VERDICTS_PER_PAGE)
    progress = tryout.progress()
    return paging | {
        "progress": progress,
        "costs": {} if progress.is_running else {each: tryout.cost(each, evaluator) for each in ("known", "recent")},
        "against": against,
        "others": sorted(numbers),
        "sides": sides,
        "flipped": flipped,
        "marks": tryout.marks(),
        "agreement": tryout.agreement(compared),
        "traces": previews_by_id(context.store, project, [each.trace_id for each in paging["rows"]]),
    }
