"""A/B tests on live traffic."""

from __future__ import annotations

from fastapi import APIRouter, Response

from spanloop_collector.services.ab import compare_test
from spanloop_collector.store.traces.ab import list_tests
from spanloop_collector.web.filtering import Filtered
from spanloop_collector.web.visit import Reading

router = APIRouter()


@router.get("/ab")
def ab_tests(visit: Reading, chosen: Filtered, id: str | None = None, control: str | None = None) -> Response:
    if id is None:
        return visit.render("ab_tests.html", chosen=chosen, tests=list_tests(visit.store, visit.project, chosen.where))
    result = compare_test(visit.store, visit.project, id, chosen.where, control)
    return visit.render("ab_test.html", chosen=chosen, result=result)
