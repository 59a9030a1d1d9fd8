"""Cases: their format, their files, and how a production trace becomes one."""

from spanloop_evals._cases.files import cases_of, dump_cases, file_parts, header_names, read_cases
from spanloop_evals._cases.from_trace import case_from_trace, case_id
from spanloop_evals._cases.model import (
    FORMAT,
    Case,
    CaseDiff,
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
from spanloop_evals._cases.stored import collector_cases, dataset_path, is_file, stored_cases
from spanloop_evals._cases.variations import VARIATION_KINDS, is_variation, vary
from spanloop_evals._cases.version_sum import line_digest, version_of

__all__ = [
    "FORMAT",
    "HOSTED",
    "VARIATION_KINDS",
    "Case",
    "CaseDiff",
    "Failure",
    "RecordedCall",
    "RecordedReply",
    "RecordedRun",
    "Source",
    "case_from_trace",
    "case_id",
    "case_line",
    "cases_of",
    "collector_cases",
    "dataset_path",
    "dataset_version",
    "diff_cases",
    "distinct_cases",
    "dump_cases",
    "file_parts",
    "filter_cases",
    "header_names",
    "is_file",
    "is_intercepted",
    "is_variation",
    "line_digest",
    "parse_case",
    "read_cases",
    "request_hashes",
    "stored_cases",
    "vary",
    "version_of",
]
