"""Every route of the API."""

from __future__ import annotations

from fastapi import FastAPI

from spanloop_collector.api import (
    ab,
    analysis,
    datasets,
    deletions,
    issues,
    keys,
    labels,
    rules,
    runs,
    scores,
    spans,
    traces,
    transfer,
)

PREFIX = "/api/v1"


def install(app: FastAPI) -> None:
    for module in (
        traces,
        spans,
        scores,
        rules,
        labels,
        datasets,
        runs,
        ab,
        analysis,
        transfer,
        issues,
        deletions,
        keys,
    ):
        app.include_router(module.router, prefix=PREFIX)
