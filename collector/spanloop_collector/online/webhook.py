"""An incident as a message that Slack's incoming webhooks take, and its delivery."""

from __future__ import annotations

import html
from collections.abc import Mapping
from typing import Any

from spanloop_collector.store.rules.alerts import Incident
from spanloop_evals._data import preview

TIMEOUT_SECONDS = 10


def message(incident: Incident, base_url: str, reasons: Mapping[str, str | None]) -> dict[str, Any]:
    """`text` is for Slack, and `incident` for other receivers."""
    links = {trace_id: f"{base_url}/traces/{trace_id}" for trace_id in incident.example_ids}
    project = "" if incident.project == "default" else f" ({_escaped(incident.project)})"
    lines = [f"*spanloop{project}:* {_escaped(preview(incident.summary, 600))}"]
    for trace_id, link in links.items():
        # Backticks keep Slack from formatting a trace's text, or making a link of an address in it.
        reason = preview((reasons.get(trace_id) or "").replace("`", "'"), 300)
        lines.append(f"• <{_escaped(link)}|{trace_id[:12]}>" + (f" `{_escaped(reason)}`" if reason else ""))
    lines.append(f"Incident {incident.incident_id}")
    about = incident.model_dump(include={"incident_id", "kind", "rule", "service", "opened_ns"})
    return {
        "text": "\n".join(lines),
        "unfurl_links": False,
        "unfurl_media": False,
        "incident": {**about, "project": incident.project, "traces": list(links.values())},
    }


def send(url: str, body: dict[str, Any]) -> str | None:
    """What went wrong, if anything. It never repeats the URL, which is a secret."""
    import httpx2

    try:
        with httpx2.stream("POST", url, json=body, timeout=TIMEOUT_SECONDS) as reply:
            return None if reply.is_success else f"the webhook answered {reply.status_code}"
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        return f"the webhook cannot be reached ({type(error).__name__})"


def _escaped(text: str) -> str:
    """Slack reads mentions and links between < and >, and asks for these three entities and no others."""
    return html.escape(text, quote=False)
