"""Cases: their format, their files, and how a production trace becomes one."""

from spanloop_evals._cases.files import DatasetFile, dataset_of, header_names, is_file, read_cases, read_dataset
from spanloop_evals._cases.from_trace import case_from_trace, case_id
from spanloop_evals._cases.issues import (
    evaluators_of_issues,
    failure_signature,
    few_of_each_issue,
    is_from_crash,
    issues_of,
    note_issues,
)
from spanloop_evals._cases.model import (
    FORMAT,
    Case,
    CaseDiff,
    CaseIssue,
    Failure,
    RecordedCall,
    RecordedReply,
    RecordedRun,
    Source,
    case_line,
    dataset_version,
    diff_cases,
    distinct_cases,
    filter_cases,
    parse_case,
)
from spanloop_evals._cases.recording import HOSTED, is_intercepted, request_hashes
from spanloop_evals._cases.variations import VARIATION_KINDS, is_variation, vary
from spanloop_evals._cases.version_sum import line_digest, version_of
from spanloop_evals._cases.writing import dump_cases, file_parts

__all__ = [
    "FORMAT",
    "HOSTED",
    "VARIATION_KINDS",
    "Case",
    "CaseDiff",
    "CaseIssue",
    "DatasetFile",
    "Failure",
    "RecordedCall",
    "RecordedReply",
    "RecordedRun",
    "Source",
    "case_from_trace",
    "case_id",
    "case_line",
    "dataset_of",
    "dataset_version",
    "diff_cases",
    "distinct_cases",
    "dump_cases",
    "evaluators_of_issues",
    "failure_signature",
    "few_of_each_issue",
    "file_parts",
    "filter_cases",
    "header_names",
    "is_file",
    "is_from_crash",
    "is_intercepted",
    "is_variation",
    "issues_of",
    "line_digest",
    "note_issues",
    "parse_case",
    "read_cases",
    "read_dataset",
    "request_hashes",
    "vary",
    "version_of",
]
