"""The HTTP client of a collector's API."""

from spanloop_evals._client.http import (
    DEFAULT_ENDPOINT,
    NEXT_CURSOR,
    Client,
    CollectorError,
    dataset_path,
    note_current_issues,
    stored_cases,
)
from spanloop_evals._client.issues import concentration_text, issue_lines, issue_share, issue_state
from spanloop_evals._client.periods import moment, period_seconds
from spanloop_evals._client.traces import CollectorTraces

__all__ = [
    "DEFAULT_ENDPOINT",
    "NEXT_CURSOR",
    "Client",
    "CollectorError",
    "CollectorTraces",
    "concentration_text",
    "dataset_path",
    "issue_lines",
    "issue_share",
    "issue_state",
    "moment",
    "note_current_issues",
    "period_seconds",
    "stored_cases",
]
