"""Experiments: trials, replay, the run file, the report, the gate and shadow runs."""

from spanloop_evals._experiments.assertions import check, check_async, remember_dataset
from spanloop_evals._experiments.comparisons import Comparison, comparison_document, fixed_issues
from spanloop_evals._experiments.experiment import lend_within, run_experiment, run_experiment_async
from spanloop_evals._experiments.figures import build_report, count_passes, explaining_trial
from spanloop_evals._experiments.gate import compare
from spanloop_evals._experiments.junit_xml import junit
from spanloop_evals._experiments.replay import Replay
from spanloop_evals._experiments.replay.models import without_keys
from spanloop_evals._experiments.replay.notes import describe_answers
from spanloop_evals._experiments.reports import Report, report_document
from spanloop_evals._experiments.rule_preview import narrowing, recent_targets, targets_among, try_rule
from spanloop_evals._experiments.runs import Run, RunCase, Trial, parse_run, read_run
from spanloop_evals._experiments.scopes import ScopedEvaluator, config_for, scoped_evaluators, scopes_of_failures
from spanloop_evals._experiments.shadow import run_shadow
from spanloop_evals._experiments.shadow_sample import sample_traces, shadow_filter
from spanloop_evals._experiments.trial_context import raw_span

__all__ = [
    "Comparison",
    "Replay",
    "Report",
    "Run",
    "RunCase",
    "ScopedEvaluator",
    "Trial",
    "build_report",
    "check",
    "check_async",
    "compare",
    "comparison_document",
    "config_for",
    "count_passes",
    "describe_answers",
    "explaining_trial",
    "fixed_issues",
    "junit",
    "lend_within",
    "narrowing",
    "parse_run",
    "raw_span",
    "read_run",
    "recent_targets",
    "remember_dataset",
    "report_document",
    "run_experiment",
    "run_experiment_async",
    "run_shadow",
    "sample_traces",
    "scoped_evaluators",
    "scopes_of_failures",
    "shadow_filter",
    "targets_among",
    "try_rule",
    "without_keys",
]
