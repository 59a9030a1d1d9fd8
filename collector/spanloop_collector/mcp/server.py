"""The tools of `spanloop mcp`. They only read, and each method's docstring is what the agent is told of it."""

import functools
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from spanloop_collector.briefing import BRIEF_CHARS
from spanloop_collector.briefing.fences import WARNING
from spanloop_collector.briefing.writing import Request, write_brief
from spanloop_collector.mcp.answers import MAX_ANSWER_CHARS, MAX_PAGE, answer
from spanloop_evals._client import DEFAULT_ENDPOINT, Client, CollectorError, moment
from spanloop_evals._data import preview
from spanloop_evals._statistics import in_holdout

_INSTRUCTIONS = (
    "Traces, failures and experiment results of an AI agent. To fix its failures, start with list_issues, or with"
    f" list_datasets and then brief. {WARNING}"
)

Limit = Annotated[int, Field(ge=1, le=MAX_PAGE)]
Cursor = Annotated[str | None, Field(description="The next_cursor of the page before")]
Dataset = Annotated[str, Field(description="NAME or NAME@VERSION", pattern=r"^\w")]
Id = Annotated[str, Field(pattern=r"[^.]")]
TraceId = Annotated[str, Field(pattern=r"^[0-9a-fA-F]{32}$")]
Moment = Annotated[str | None, Field(description="An ISO time, or how long ago: 30m, 12h, 7d")]

_TRACE = "trace_id name service version session_id start_ns duration_ms input output error cost_usd"
_SPAN = "span_id parent_id kind name duration_ms model input output error"
_SCORE = "rule span_id outcome category reason"
_RUN = "run_id name started_at dataset task replay passed cases trials pass_rate interval"


class Tools:
    def __init__(self, endpoint: str | None, config: Path | None) -> None:
        self._endpoint, self._config = endpoint, config
        self._client = Client(endpoint or DEFAULT_ENDPOINT)

    def brief(
        self,
        dataset: Annotated[str, Field(description="NAME, NAME@VERSION, or a file under the working directory")],
        task: Annotated[str | None, Field(description="The agent as module:function, if it is not found")] = None,
        evaluators: Annotated[list[str] | None, Field(description="As module:name, if they are not found")] = None,
        max_chars: Annotated[int, Field(ge=1, le=MAX_ANSWER_CHARS)] = BRIEF_CHARS,
    ) -> str:
        """A dataset's failures as a task: ranked patterns, examples, code, and the command that verifies a fix."""
        if not Path(dataset).resolve().is_relative_to(Path.cwd().resolve()):
            raise ValueError("a dataset's file must be under the server's working directory")
        return write_brief(Request(dataset, self._endpoint, task, evaluators or (), self._config), max_chars)[0]

    def list_datasets(self, cursor: Cursor = None) -> str:
        """The stored datasets, with how many of their cases failed in production."""
        return answer(self._client.get("/datasets", limit=MAX_PAGE, cursor=cursor))

    def list_cases(self, dataset: Dataset, category: str | None = None, limit: Limit = 5, cursor: Cursor = None) -> str:
        """A dataset's cases outside its holdout, with their recorded tool calls and failures. Fewer are cut less."""
        name, _, pinned = dataset.partition("@")
        query = {"version": pinned or None, "category": category, "limit": limit, "cursor": cursor}
        return answer(self._client.get(f"/datasets/{quote(name, safe='')}/cases", holdout=False, **query))

    def search_traces(
        self,
        text: Annotated[str | None, Field(description="Found in any span, in any letter case")] = None,
        service: str | None = None,
        name: Annotated[str | None, Field(description="Of the top span, or of its agent")] = None,
        status: Literal["ok", "recovered", "error"] | None = None,
        rule: Annotated[str | None, Field(description="Has a score from this rule")] = None,
        outcome: Literal["pass", "fail", "skipped", "error"] | None = None,
        feedback: Literal["up", "down"] | None = None,
        session_id: str | None = None,
        tag: str | None = None,
        issue: Annotated[str | None, Field(description="Is in the issue with this id")] = None,
        origin: Literal["production", "experiment", "judge"] = "production",
        since: Moment = None,
        until: Moment = None,
        limit: Limit = 10,
        cursor: Cursor = None,
    ) -> str:
        """The newest traces that meet every condition given."""
        times = {"since": since and moment(since), "until": until and moment(until)}
        about = {"service": service, "name": name, "session_id": session_id, "tag": tag, "origin": origin}
        fared = {"status": status, "rule": rule, "outcome": outcome, "feedback": feedback, "issue": issue}
        found = self._client.get("/traces", q=text, **about, **fared, **times, limit=limit, cursor=cursor)
        items = [
            _only(item, _TRACE)
            | {side: preview(item[side], 300) for side in ("input", "output")}
            | {"failed": [_only(score, _SCORE) for score in item["scores"] if score["outcome"] == "fail"]}
            for item in found["items"]
        ]
        return answer(found | {"items": items})

    def get_trace(self, trace_id: TraceId, offset: Annotated[int, Field(ge=0)] = 0) -> str:
        """A trace with its scores and feedback, and its spans in order of start from `offset`."""
        trace, end = self._client.get(f"/traces/{trace_id}"), offset + MAX_PAGE
        spans = [
            _only(span, _SPAN) | {key: value for key, value in span["attributes"].items() if key.startswith("code.f")}
            for span in trace["spans"][offset:end]
        ]
        return answer(
            {
                "trace": _only(trace, f"{_TRACE} span_count feedback"),
                "scores": [_only(score, _SCORE) for score in trace["scores"]],
                "spans": spans,
                "next_offset": end if end < len(trace["spans"]) else None,
            }
        )

    def get_span(self, trace_id: TraceId, span_id: str) -> str:
        """One span at greater length, with its documents, attributes and events."""
        for span in self._client.get(f"/traces/{trace_id}")["spans"]:
            if span["span_id"] == span_id.lower():
                return answer({"span": _only(span, f"{_SPAN} documents attributes events")})
        raise ValueError("the trace has no such span")

    def list_issues(
        self, status: Literal["open", "resolved", "ignored"] = "open", since: Moment = None, cursor: Cursor = None
    ) -> str:
        """What is broken in production, ranked by severity times frequency, each with its share of the traces."""
        return answer(
            self._client.get("/issues", status=status, since=since and moment(since), limit=10, cursor=cursor)
        )

    def get_issue(self, issue_id: Id) -> str:
        """One issue with where it concentrates, its trend by day, and example traces with the span that failed."""
        return answer({"issue": self._client.get(f"/issues/{quote(issue_id, safe='')}")})

    def list_causes(self, cursor: Cursor = None) -> str:
        """The root causes that people found by reading traces, ranked by severity times frequency."""
        return answer(self._client.get("/causes", limit=MAX_PAGE, cursor=cursor))

    def list_experiments(self, dataset: Dataset | None = None, limit: Limit = 10, cursor: Cursor = None) -> str:
        """Stored runs, newest first, each with its pass rate and 95% interval."""
        found = self._client.get("/runs", dataset=dataset, limit=limit, cursor=cursor)
        return answer(found | {"items": [_only(item, _RUN) for item in found["items"]]})

    def get_experiment(self, run_id: Id) -> str:
        """A run's figures, and its worst cases outside the holdout with the reason of each."""
        report = self._client.get(f"/runs/{quote(run_id, safe='')}/report")
        return answer(
            {
                "run": _only(report, f"{_RUN} outcomes guardrail_failures categories versions latency_ms cost"),
                "evaluators": [_only(each, "name guardrail rate interval outcomes") for each in report["evaluators"]],
                "worst_cases": [case for case in report["worst_cases"] if not in_holdout(case["id"])],
            }
        )

    def compare_experiments(self, base_run_id: Id, new_run_id: Id) -> str:
        """The release gate's verdict on a new run against a base, and the cases outside the holdout that changed."""
        found = self._client.get(f"/runs/{quote(new_run_id, safe='')}/comparison", base=base_run_id)
        moved = [case for case in found["cases"] if case["status"] != "unchanged" and not in_holdout(case["id"])]
        return answer(
            {
                "comparison": _only(found, "verdict comparable margin cases_needed changed_versions"),
                "overall": found["overall"],
                "guardrail_failures": {name: len(ids) for name, ids in found["guardrail_failures"].items()},
                "issues": found["issues"],
                "regressed_groups": [group["name"] for group in found["groups"] if group["regressed"]],
                "changed_cases": sorted(moved, key=lambda case: case["status"] == "fixed"),
            }
        )


def build_server(endpoint: str | None, config: Path | None) -> MCPServer:
    server = MCPServer("spanloop", instructions=_INSTRUCTIONS, version=version("spanloop"), log_level="WARNING")
    tools, reads = Tools(endpoint, config), ToolAnnotations(read_only_hint=True, open_world_hint=False)
    for name in vars(Tools):
        if not name.startswith("_"):
            server.tool(annotations=reads, structured_output=False)(_explaining(getattr(tools, name)))
    return server


def _explaining(tool: Callable[..., str]) -> Callable[..., str]:
    """The library hides the message of any other exception from the agent."""

    @functools.wraps(tool)
    def call(**arguments: Any) -> str:
        try:
            return tool(**arguments)
        except (CollectorError, ValueError, OSError) as error:
            raise ToolError(preview(str(error), 500)) from error

    return call


def _only(item: dict[str, Any], names: str) -> dict[str, Any]:
    return {name: item[name] for name in names.split() if name in item}
