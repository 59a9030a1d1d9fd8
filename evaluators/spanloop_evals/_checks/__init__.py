"""The code checks, by what they look at. `spanloop_evals.checks` is their public home."""

from spanloop_evals._checks.budgets import max_cost, max_duration, max_tokens, max_tool_calls
from spanloop_evals._checks.definition import define_check, factory
from spanloop_evals._checks.leaks import no_pii, no_secrets
from spanloop_evals._checks.matching import prose
from spanloop_evals._checks.output import (
    contains,
    expected_answer,
    expected_facts,
    forbidden_text,
    json_schema,
    length,
    matches_regex,
    valid_json,
)
from spanloop_evals._checks.retrieval import expected_sources, precision_at_k, recall_at_k
from spanloop_evals._checks.tools import (
    forbidden_tools,
    handoff,
    invalid_calls,
    no_tool_loops,
    no_unhandled_tool_errors,
    required_tools,
    tool_before,
    valid_tool_arguments,
    write_count,
)
from spanloop_evals._checks.variations import handles_tool_fault, resists_injection

__all__ = [
    "contains",
    "define_check",
    "expected_answer",
    "expected_facts",
    "expected_sources",
    "factory",
    "forbidden_text",
    "forbidden_tools",
    "handles_tool_fault",
    "handoff",
    "invalid_calls",
    "json_schema",
    "length",
    "matches_regex",
    "max_cost",
    "max_duration",
    "max_tokens",
    "max_tool_calls",
    "no_pii",
    "no_secrets",
    "no_tool_loops",
    "no_unhandled_tool_errors",
    "precision_at_k",
    "prose",
    "recall_at_k",
    "required_tools",
    "resists_injection",
    "tool_before",
    "valid_json",
    "valid_tool_arguments",
    "write_count",
]
