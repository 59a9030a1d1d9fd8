"""A/B tests on live traffic."""

from __future__ import annotations

from fastapi import Response

from spanloop_collector.services.ab import compare_test
from spanloop_collector.services.errors import NotFound
from spanloop_collector.store.traces.ab import list_tests
from spanloop_collector.web.context import Reading
from spanloop_collector.web.filtering import Filtered
from spanloop_collector.web.forms import page_router
from spanloop_collector.web.templating import link
from spanloop_evals._ab import CONTROLS

router = page_router()


@router.get("/ab")
def ab_tests(context: Reading, chosen: Filtered, id: str | None = None, control: str | None = None) -> Response:
    if id is None:
        return context.render(
            "ab_tests.html", chosen=chosen, tests=list_tests(context.store, context.project, chosen.where)
        )
    try:
        result = compare_test(context.store, context.project, id, chosen.where, control)
    except NotFound:
        if chosen.given.keys() <= {"period"} and chosen.where.since is None:
            raise
        return context.redirect(link("/ab", id=id), "No trace of this test is in that period, so all of it is shown.")
    is_guessed = control is None and result.control.casefold() not in CONTROLS
    return context.render("ab_test.html", chosen=chosen, result=result, is_guessed=is_guessed)
