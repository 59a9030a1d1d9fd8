"""The pages."""

from __future__ import annotations

from fastapi import FastAPI

from spanloop_collector.http.errors import handle_errors
from spanloop_collector.web import (
    ab,
    assets,
    causes,
    dataset_upkeep,
    datasets,
    errors,
    experiments,
    issues,
    overview,
    review,
    rule_editor,
    rules,
    sessions,
    sign_in,
    spans,
    traces,
)

ROUTERS = [
    module.router
    for module in (
        overview,
        issues,
        traces,
        sessions,
        spans,
        rules,
        rule_editor,
        review,
        causes,
        datasets,
        dataset_upkeep,
        experiments,
        ab,
        sign_in,
    )
]


def install(app: FastAPI) -> None:
    """Add the pages, their assets, and the answers to failures of pages and API alike."""
    for router in ROUTERS:
        app.include_router(router, include_in_schema=False)
    assets.install(app)
    handle_errors(app, errors.answer_as_page_or_json)
