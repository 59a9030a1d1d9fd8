"""The API's issues in words, for the commands, the brief and the pages."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from spanloop_evals._render import counted

_TELLING = 3  # if so many were expected, seeing none has a chance of 5%


def issue_share(issue: Mapping[str, Any]) -> str:
    share = issue["share"]
    return f"{share['value']:.1%} ({share['low']:.1%} to {share['high']:.1%})" if share else "-"


def issue_state(issue: Mapping[str, Any]) -> str:
    """Return the status, with what production has said since it was resolved."""
    if issue["returned"]:
        return "back again"
    if not (since := issue["since_resolved"]):
        return str(issue["status"])
    if not since["traces"]:
        return "resolved, too early to tell: no trace has been examined since"
    expected = f"{since['expected']:,.0f}" if since["expected"] >= 10 else f"{since['expected']:.1f}"
    verdict = "it has held" if since["expected"] >= _TELLING else "too early to tell"
    return f"resolved, {verdict}: not seen in {counted(since['traces'], 'trace')} where {expected} were expected"


def concentration_text(found: Mapping[str, Any]) -> str:
    shares = f"{found['in_issue']:.0%} of its traces, against {found['in_others']:.0%} of the others"
    return f"{found['key']} = {found['value']}: {shares}"


def issue_lines(issue: Mapping[str, Any]) -> list[str]:
    users = f" of {counted(issue['users'], 'user')}" if issue["users"] else ""
    seen = f"Seen in {counted(issue['traces'], 'trace')}{users}."
    found_by = ", ".join(issue["found_by"]) or "people"
    return [
        f"{issue['id']}  {issue['title']}",
        f"Status: {issue_state(issue)}. Severity {issue['severity']}. Found by {found_by}.",
        f"{seen} Share of production: {issue_share(issue)}.",
        *(f"It concentrates in {concentration_text(each)}." for each in issue.get("concentrations", ())),
    ]
