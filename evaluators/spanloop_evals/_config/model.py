"""The model of spanloop.toml. The reference is generated from its descriptions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, JsonValue, field_validator, model_validator

from spanloop_evals._evaluation import Level
from spanloop_evals._issues import DEFAULT_DETECTORS, Detector
from spanloop_evals._judge import ModelPrice, Rubric
from spanloop_evals._traces import Kind, Span, Trace, deployment_of, metadata_labels, top_span

MAX_RULES = 200

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=64)]
Text = Annotated[str, Field(min_length=1, max_length=500)]
Seconds = Annotated[float, Field(gt=0, le=7 * 86_400)]
Share = Annotated[float, Field(ge=0, le=1)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False, hide_input_in_errors=True)


class Settling(_Table):
    """`[online]`: when a trace or a session is complete enough to score, and what evaluators may use."""

    quiet_seconds: Annotated[float, Field(ge=0, le=86_400)] = Field(
        10, description="A trace has settled once its root has arrived, and no span has for this long."
    )
    rootless_quiet_seconds: Seconds | None = Field(
        None, description="The same for a trace whose top span has a remote or missing parent. 12 times quiet_seconds."
    )
    session_quiet_seconds: Seconds | None = Field(
        None,
        description="A session has settled once none of its spans has arrived for this long. 30 times quiet_seconds.",
    )

    evaluator_memory_mb: Annotated[int, Field(ge=128)] = Field(
        1024, description="A process that runs evaluators is ended when it holds more memory than this."
    )

    def waits(self, level: str) -> tuple[float, float]:
        """Return the quiet time at a level, with a root and without."""
        unit = max(self.quiet_seconds, 0.5)
        if level == "session":
            return (self.session_quiet_seconds or 30 * unit,) * 2
        return self.quiet_seconds, self.rootless_quiet_seconds or 12 * unit

    @model_validator(mode="after")
    def _rootless_waits_longer(self) -> Settling:
        if self.waits("trace")[1] < self.quiet_seconds:
            raise ValueError("rootless_quiet_seconds cannot be less than quiet_seconds")
        return self


class Where(_Table):
    """A rule's `where`. Every key that is given must hold; for a session, each in any of its traces."""

    service: Text | None = Field(
        None, description="The service of the trace's top span, or of the span in a span rule."
    )
    version: Text | None = Field(None, description="That service's version.")
    name: Text | None = Field(
        None,
        description="The top span's name or its agent's; in a span rule, the span's name, tool name or agent name.",
    )
    environment: Text | None = Field(None, description="The trace's environment, such as production.")
    tag: Text | list[Text] | None = Field(None, description="One of the trace's tags, or a list that it has all of.")
    metadata: dict[Text, Text | bool | int | float] = Field(
        default_factory=dict, description='Values in the trace\'s metadata, as in `metadata.tenant = "acme"`.'
    )
    model: Text | None = Field(None, description="A model that the trace called; in a span rule, the span's.")
    tool: Text | None = Field(None, description="A tool that the trace called; in a span rule, the span's.")
    kind: Kind | None = Field(None, description="The kind of span. Span rules only.")

    @model_validator(mode="before")
    @classmethod
    def _takes_dotted_metadata(cls, given: Any) -> Any:
        """Take `"metadata.tenant"`, as filters spell it, and nested tables."""
        if not isinstance(given, dict) or not isinstance(nested := given.get("metadata", {}), dict):
            return given
        dotted = {key.removeprefix("metadata."): each for key, each in given.items() if key.startswith("metadata.")}
        others = {key: each for key, each in given.items() if not key.startswith("metadata.")}
        wanted = nested | dotted
        if unusable := [key for key, each in wanted.items() if not metadata_labels({key: each})]:
            raise ValueError(f"metadata.{unusable[0]} needs a value of 1 to 1,024 characters")
        return others | {"metadata": metadata_labels(wanted)}

    @property
    def tags(self) -> list[str]:
        return [self.tag] if isinstance(self.tag, str) else self.tag or []

    @property
    def conditions(self) -> list[tuple[str, str]]:
        """Each key and value that must hold. The store matches these in SQL too, and a test holds the two equal."""
        single = [(key, getattr(self, key)) for key in ("service", "version", "name", "environment", "model", "tool")]
        metadata = [(f"metadata.{key}", value) for key, value in self.metadata.items()]
        given = [*single, *(("tag", tag) for tag in self.tags), *metadata, ("kind", self.kind)]
        return [(key, str(value)) for key, value in given if value]

    def matches_span(self, span: Span, trace: Trace) -> bool:
        own = {("kind", span.kind), ("name", span.tool_name), ("model", span.model), ("tool", span.tool_name)}
        return set(self.conditions) <= {*own, *_of_span(span), *_of_trace(trace)}

    def repeated_spans(self, trace: Trace) -> set[str]:
        """Return the ids of the spans that record a call again, where the span that counts for it matches too."""
        counting = {span.same_call_as for span in trace.spans}
        matching = {s.span_id for s in trace.spans if s.span_id in counting and self.matches_span(s, trace)}
        return {span.span_id for span in trace.spans if span.same_call_as in matching}

    def select_spans(self, trace: Trace) -> list[Span]:
        """Return the spans that a span rule scores: those that match, with one for each call."""
        repeated = self.repeated_spans(trace)
        return [span for span in trace.spans if span.span_id not in repeated and self.matches_span(span, trace)]

    def matches_traces(self, traces: Sequence[Trace]) -> bool:
        """Tell whether one trace matches, or the traces of a session do between them."""
        found: set[tuple[str, str | None]] = set()
        for trace in traces:
            found.update(_of_trace(trace), _of_span(top) if (top := top_span(trace)) else ())
            found.update(pair for span in trace.spans for pair in (("model", span.model), ("tool", span.tool_name)))
        return set(self.conditions) <= found


def _of_span(span: Span) -> list[tuple[str, str | None]]:
    service, version, _ = deployment_of(span.resource)
    return [("service", service), ("version", version), ("name", span.name), ("name", span.agent_name)]


def _of_trace(trace: Trace) -> list[tuple[str, str | None]]:
    metadata = ((f"metadata.{key}", value) for key, value in metadata_labels(trace.metadata).items())
    return [("environment", trace.environment), *(("tag", tag) for tag in trace.tags), *metadata]


class Rule(_Table):
    """`[[rules]]`: an evaluator, and the live traffic that it runs on."""

    name: Name = Field(description="Unique in its project. Scores are kept under it.")
    evaluator: Text = Field(
        description="`module:attribute` beside this file, a built-in such as `checks.valid_json`, or a `[judges.NAME]`."
    )
    options: dict[str, JsonValue] = Field(default_factory=dict, description="The arguments of a built-in.")
    level: Level = Field("trace", description="What gets a score.")
    sample: Share = Field(0.05, description="The share of traces, or of sessions, that is scored.")
    where: Where = Field(
        default_factory=lambda: Where.model_validate({}), description="Which traffic the rule is about."
    )
    on_error: bool = Field(False, description="Also score every trace in which a span failed.")
    on_thumbs_down: bool = Field(False, description="Also score every trace that gets a thumbs-down.")
    guardrail: bool | None = Field(
        None, description="Whether one failure raises an alert. The evaluator's own setting."
    )
    dataset: Name | None = Field(None, description="Failures become cases in this dataset.")
    cases_per_issue: Annotated[int, Field(ge=1)] | None = Field(
        None, description="The most cases that the rule keeps of one issue in that dataset. All, if it is not given."
    )
    regression_dataset: Name | None = Field(
        None, description="Some passing traces become cases in this dataset, which may be the same one."
    )
    regression_share: Share = Field(
        0.1, description="The share of sampled, passing traces that regression_dataset keeps."
    )
    project: Name = Field("default", description="The project whose traffic the rule sees.")
    timeout_seconds: Seconds | None = Field(
        None, description="The deadline of one evaluation. 30 for code; a judge has its own timeout_seconds."
    )
    concurrency: int = Field(4, ge=1, le=256, description="Evaluations at a time, in each shard.")
    max_per_minute: Annotated[float, Field(gt=0)] | None = Field(
        None, description="Evaluations started in a minute, evenly spaced, over all shards."
    )
    daily_budget: Annotated[int, Field(ge=1, le=10**15)] | None = Field(
        None, description="Evaluations in a UTC day. The sample rate is lowered to make them last."
    )
    daily_budget_usd: Annotated[float, Field(gt=0)] | None = Field(
        None, description="The same in a judge's cost. Its model needs a known price."
    )

    @model_validator(mode="after")
    def _is_consistent(self) -> Rule:
        if self.where.kind and self.level != "span":
            raise ValueError('where.kind picks spans, so it needs level = "span"')
        if "regression_share" in self.model_fields_set and not self.regression_dataset:
            raise ValueError("regression_share needs a regression_dataset")
        if self.cases_per_issue and not self.dataset:
            raise ValueError("cases_per_issue needs a dataset")
        return self


class Issues(_Table):
    """`[issues]`: the detectors, which need no rule."""

    sample: Share = Field(
        0.1, description="The share of traces whose content the detectors read. Errors are seen in all. 0 is off."
    )
    detectors: list[Detector] = Field(DEFAULT_DETECTORS, description="Those that run.")


class OutsideScore(_Table):
    """`[scores.NAME]`: what a score that is sent from outside means. It needs no table to be stored and shown."""

    fails_below: float | None = Field(None, description="A number under this is a failure.")
    fails_above: float | None = Field(None, description="A number over this is a failure.")
    fails_on: list[bool | Text] | None = Field(
        None, description="The categories that are failures, or `[true]` for a boolean that fails when it is true."
    )
    dataset: Name | None = Field(None, description="Failures become cases in this dataset.")
    project: Name = Field("default", description="The project whose scores these are.")

    def passes(self, value: bool | float | str) -> bool | None:
        """Tell whether a value passes, or return None if nothing here says. By default a boolean is its own verdict."""
        if isinstance(value, (bool, str)):
            failing = [each for each in self.fails_on or () if isinstance(each, type(value))]
            return value not in failing if failing else value if isinstance(value, bool) else None
        if self.fails_below is None and self.fails_above is None:
            return None
        is_low = self.fails_below is not None and value < self.fails_below
        return not is_low and not (self.fails_above is not None and value > self.fails_above)


class Alerts(_Table):
    """`[alerts]`. Incidents are recorded with or without a webhook."""

    webhook_url: str | None = Field(None, repr=False, description="Gets one Slack-compatible POST for each incident.")
    webhook_url_env: Text | None = Field(
        None, description="The environment variable that holds the URL, which keeps it out of the repository."
    )
    window_seconds: Seconds = Field(3600, description="The stretch of traffic that each alert looks at.")
    stalled_seconds: Seconds = Field(900, description="Alert when a rule's work has been due for this long.")
    max_p95_ms: Annotated[float, Field(gt=0)] | None = Field(
        None, description="Alert when clearly more than 5% of a window's traces take longer than this."
    )
    max_cost_usd: Annotated[float, Field(gt=0)] | None = Field(
        None, description="Alert when a window's traces cost more than this in all."
    )

    @field_validator("webhook_url")
    @classmethod
    def _is_a_url(cls, url: str | None) -> str | None:
        if url is not None and not is_http_url(url):
            raise ValueError("give a URL that starts with https:// or http://")
        return url

    @model_validator(mode="after")
    def _has_one_url(self) -> Alerts:
        if self.webhook_url and self.webhook_url_env:
            raise ValueError("give webhook_url or webhook_url_env, not both")
        return self


class Config(BaseModel):
    """spanloop.toml."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    online: Settling = Field(default=Settling.model_validate({}), description="When traffic has settled.")
    rules: list[Rule] = Field(default_factory=list, max_length=MAX_RULES, description="What is evaluated.")
    judges: dict[Name, Rubric] = Field(default_factory=dict, description="Judges by name, for rules to use.")
    issues: Issues = Field(default=Issues.model_validate({}), description="What is looked for with no rule.")
    scores: dict[Text, OutsideScore] = Field(
        default_factory=dict, description="What the scores that are sent from outside mean, by name."
    )
    prices: dict[str, ModelPrice] = Field(
        default_factory=dict, description="USD for a million tokens, by model name. They win over the built-in prices."
    )
    alerts: Alerts = Field(default=Alerts.model_validate({}), description="Where alerts go, and their limits.")

    @field_validator("rules")
    @classmethod
    def _have_their_own_names(cls, rules: list[Rule]) -> list[Rule]:
        names = [(rule.project, rule.name) for rule in rules]
        if twice := next((name for project, name in names if names.count((project, name)) > 1), None):
            raise ValueError(f"two rules have the name {twice!r}")
        return rules


def is_http_url(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme in ("http", "https") and bool(parts.hostname)
