"""A/B tests on live traffic."""

from __future__ import annotations

from fastapi import APIRouter, Response

from spanloop_collector.services.ab import compare_test
from spanloop_collector.store.traces.ab import list_tests
from spanloop_collector.web.context import Reading
from spanloop_collector.web.filtering import Filtered

router = APIRouter()


@router.get("/ab")
def ab_tests(context: Reading, chosen: Filtered, id: str | None = None, control: str | None = None) -> Response:
    if id is None:
        return context.render(
            "ab_tests.html", chosen=chosen, tests=list_tests(context.store, context.project, chosen.where)
        )
    result = compare_test(context.store, context.project, id, chosen.where, control)
    return context.render("ab_test.html", chosen=chosen, result=result)
