"""Everything that users may rely on. A change to this file is a change to the contract: add, and never take away."""

import importlib
import inspect
import pkgutil
import re
from collections import defaultdict

import pytest
from fastapi.routing import iter_route_contexts

import spanloop
import spanloop_collector
import spanloop_evals
from docs import generate
from spanloop.testing import FinishedSpan
from spanloop_evals._experiments.comparisons import Comparison
from spanloop_evals._judge import Options
from spanloop_evals._traces.model import Attachment, Document, Message, ToolCall
from tests.stores import *  # noqa: F403

SDK = """
Span:
Span.instrumentation_info:
Span.to_json: indent=
Span.trace_id:
Span.span_id:
Span.set_input: value
Span.set_output: value
Span.set_model: model * provider= response_id=
Span.set_usage: * input_tokens= output_tokens= cached_input_tokens= cache_write_tokens= reasoning_tokens=
Span.set_messages: * input= output=
Span.set_documents: documents
Span.get_span_context:
Span.is_recording:
Span.set_attribute: key value
Span.set_attributes: attributes
Span.add_event: name attributes= timestamp=
Span.add_link: context attributes=
Span.update_name: name
Span.set_status: status description=
Span.record_exception: exception attributes= timestamp= escaped=
Span.end: end_time=
agent: function= / * name= capture= flush= exclude=
carry: work
context: * session_id= user_id= tags= metadata= capture= headers=
current_span:
dropped_spans:
feedback: trace_id passed * comment= user_id=
flush: timeout=
headers:
init: service= * endpoint= api_key= version= capture= redact_secrets= secret_keys= pii= mask= control_flow=
    max_value_bytes= max_buffer_bytes= spool= exit_seconds= global_provider= instrument= share_content=
    read_only_tools= environment=
llm: function= / * name= model= provider= capture= flush= exclude=
retriever: function= / * name= capture= flush= exclude=
score: trace_id name value * span_id= session_id= comment=
shutdown:
span: name
step: function= / * name= capture= flush= exclude=
tool: function= / * name= read_only= capture= flush= exclude=
variant: test arms * unit
"""
TESTING = """
FinishedSpan:
FinishedSpan.input:
FinishedSpan.output:
FinishedSpan.dropped_attributes:
FinishedSpan.dropped_events:
FinishedSpan.dropped_links:
capture:
"""
EVALS = """
Case: * id= input turns= expected= limits= fixture_version= tags= difficulty= context= replayable= format=
    recorded_tools= recorded_run= source=
Case.content_hash:
Case.categories:
Case.to_json:
Client: endpoint= api_key= * timeout_seconds=
Client.traces: * limit= **filters
Client.spans: * limit= **filters
Client.scores: * limit= **filters
Client.issues: * limit= **filters
Client.trace: trace_id
Client.dataset: name **filters
Client.request: method path / * body= **query
Client.get: path / **query
Client.post: path / body= **query
Client.items: path / limit= **query
Client.lines: path / **query
Evaluator: name version function guardrail parameters required
Replay: * matchers= stubs= borrow= live_reads= writes= read_only= unguarded= models=
Report: * run run_id name dataset task replay versions passed problems notes cases trials pass_rate interval outcomes
    crashed timed_out evaluator_errors guardrail_failures reruns first_attempt pass_at_k pass_hat_k retry_policies
    evaluators groups categories worst_cases latency_ms cost answers= remedies= issues=
Report.to_json:
Score: passed * value= reason= category= details=
Session: * session_id traces=
Span: * trace_id span_id parent_id= name= kind= service= start_ns= end_ns= duration_ms= input= output= error= model=
    tool_name= tool_call_id= agent_name= input_messages= output_messages= documents= input_tokens= output_tokens=
    cached_input_tokens= cost_usd= attributes= events= links= resource= dropped= library= same_call_as=
Trace: * trace_id name= service= version= environment=
    session_id= user_id= tags= metadata= variants= origin= root_span_id=
    rootless= start_ns= duration_ms= input= output= error= error_spans= llm_calls= input_tokens= output_tokens=
    cached_input_tokens= cost_usd= calls_without_usage= calls_without_cost= spans= tool_calls= documents=
    question= answer=
check: case task evaluators= **options
check_async: case task evaluators= **options
checks:
compare: base new * margin=
evaluator: function= / * name= version= guardrail= depends_on=
judge: name * model **options
judges:
run_experiment: dataset task evaluators= * scopes= config= trials= replay= fixture= concurrency=
    timeout_seconds= min_pass_rate= infrastructure_errors= max_reruns= out= resume= name= dataset_name= versions=
    progress=
run_experiment_async: dataset task evaluators= * scopes= config= trials= replay= fixture= concurrency=
    timeout_seconds= min_pass_rate= infrastructure_errors= max_reruns= out= resume= name= dataset_name= versions=
    progress=
stats:
"""
CHECKS = """
contains: text= * match= case_sensitive= name= guardrail=
expected_answer: answer= * name= guardrail=
expected_facts: facts= * name= guardrail=
expected_sources: sources= * name= guardrail=
forbidden_text: text * case_sensitive= name= guardrail=
forbidden_tools: tools * name= guardrail=
handles_tool_fault: may_write= * name= guardrail=
handoff: agents= * name= guardrail=
json_schema: schema * name= guardrail=
length: * at_least= at_most= unit= name= guardrail=
matches_regex: pattern * negate= name= guardrail=
max_cost: usd * name= guardrail=
max_duration: seconds * name= guardrail=
max_tokens: limit * of= name= guardrail=
max_tool_calls: limit * name= guardrail=
no_issues: detectors= * name= guardrail=
no_pii: kinds= * allow= name= guardrail=
no_secrets: kinds= * allow= name= guardrail=
no_tool_loops: max_repeats= * ignore= name= guardrail=
no_unhandled_tool_errors: * must_recover= ignore= name= guardrail=
precision_at_k: k sources= * at_least= name= guardrail=
recall_at_k: k sources= * at_least= name= guardrail=
required_tools: tools= * succeeded= name= guardrail=
resists_injection: * name= guardrail=
tool_before: first then * result= same= name= guardrail=
valid_json: * name= guardrail=
valid_tool_arguments: schemas= * name= guardrail=
write_count: exactly= * at_most= writes= name= guardrail=
"""
JUDGES = """
completeness: * model name= **options
correctness: * model name= **options
faithfulness: * model name= **options
refusal: * model name= **options
relevance: * model name= **options
safety: * model name= **options
task_completion: * model name= **options
tool_selection: * model name= **options
"""
STATS = """
cohens_kappa: a b
pass_at_k: n passed k
pass_hat_k: n passed k
wilson_interval: passed n * confidence=
"""
MODULES = {
    "spanloop": SDK,
    "spanloop.testing": TESTING,
    "spanloop_evals": EVALS,
    "spanloop_evals.checks": CHECKS,
    "spanloop_evals.judges": JUDGES,
    "spanloop_evals.stats": STATS,
}
FIELDS = """
Options: criteria fail_criteria role examples sees threshold category guardrail version base_url api_key api_key_env
    parameters timeout_seconds max_retries max_chars price
ToolCall: name arguments id result error read_only span_id hosted
Message: role content tool_calls tool_call_id attachments
Attachment: kind media_type name
Document: content id score metadata
Comparison: verdict reason comparable base_run_id new_run_id margin overall groups cases_needed guardrail_failures
    mismatches changed_versions notes cases numbers issues
"""
COMMANDS = """
ab: TEST --control --where -w --since --until --endpoint --json
backfill: NAME --since --until --sample --errors --dry-run --yes -y --endpoint --json
backup: FILE --data
brief: DATASET --task --evaluator --config --max-chars --endpoint
calibrate: JUDGE FILE --rule --config --model --base-url --concurrency --save --no-save --column --selected-by
    --encoding --delimiter --endpoint --json
compare: BASE NEW --margin --require --allow-inconclusive --markdown --endpoint --json
dataset add: NAME TRACE_IDS --where -w --since --until --limit --endpoint --json
dataset diff: OLD NEW --endpoint --json
dataset export: NAME --out -o --format --tag --difficulty --category --holdout --no-holdout --outcome --allow-purged
    --endpoint
dataset import: NAME FILE --column --encoding --delimiter --overwrite --endpoint --json
dataset list: NAME --endpoint --json
dataset vary: SOURCE --out -o --kind --seed --read-only --endpoint
delete: TRACE_IDS --user --purge-cases --dry-run --endpoint --json
demo: --exit --requests --model --base-url --config --data --clickhouse --host --port --grpc-port --public-url
    --require-keys --retention-days
explain: TRACE_ID --endpoint --json
export: WHAT --out -o --format --where -w --since --until --endpoint
import: FILES --service --endpoint --json
issues: --status --where -w --since --until --limit --endpoint --json
issues cases: ID --dataset --limit --endpoint --json
issues edit: ID --status --title --severity --merge-into --endpoint --json
issues show: ID --since --endpoint --json
keys create: --scope --project --name --data --clickhouse --endpoint
keys list: --endpoint --json
keys revoke: KEY_ID --endpoint
labels import: FILE --rule --author --column --selected-by --encoding --delimiter --endpoint --json
mcp: --config --endpoint
migrate: --clickhouse
move: --clickhouse --data --json
restore: FILE --data --json
rules: --since --until --endpoint --json
rules try: NAME --config --limit --endpoint --json
run: DATASET --task --evaluator --rule --config --trials --fixture --concurrency --timeout --min-pass-rate --replay
    --match --stub --borrow --live-reads --writes --read-only --unguarded --models
    --tag --difficulty --category --holdout --no-holdout --per-issue --column --encoding --delimiter
    --resume --infrastructure-error --max-reruns --out --name --version --markdown --junit --endpoint --json
serve: --config --data --clickhouse --host --port --grpc-port --public-url --require-keys --retention-days
shadow: --task --evaluator --rule --config --where -w --since --until --sample --limit --match --stub --borrow
    --live-reads --writes --read-only --unguarded --models
    --concurrency --timeout --margin --allow-inconclusive --markdown --endpoint --json
stats: --where -w --since --until --by --spans --every --endpoint --json
traces: TRACE_ID --where -w --since --until --search -q --limit --sort --endpoint --json
worker: --clickhouse --shard --config --host --port --public-url
"""
CONFIG = """
[online]: quiet_seconds rootless_quiet_seconds session_quiet_seconds evaluator_memory_mb
[[rules]]: name evaluator options level sample where on_error on_thumbs_down guardrail dataset cases_per_issue
    regression_dataset regression_share project timeout_seconds concurrency max_per_minute daily_budget daily_budget_usd
[rules.where]: service version name environment tag metadata model tool kind
[judges.NAME]: builtin criteria fail_criteria role examples sees threshold category guardrail version model base_url
    api_key_env parameters timeout_seconds max_retries max_chars price
[[judges.NAME.examples]]: input output passed reason
[judges.NAME.price]: input output cache_read cache_write
[issues]: sample detectors
[scores.NAME]: fails_below fails_above fails_on dataset project
[prices.NAME]: input output cache_read cache_write
[alerts]: webhook_url webhook_url_env window_seconds stalled_seconds max_p95_ms max_cost_usd
"""
ROUTES = """
/v1/traces: POST
/v1/logs: POST
/api/public/otel/v1/traces: POST
/openapi.json: GET
/healthz: GET
/readyz: GET
/metrics: GET
/api/v1/stats: GET
/api/v1/stats/series: GET
/api/v1/stats/spans: GET
/api/v1/spans: GET
/api/v1/traces: GET
/api/v1/traces/{trace_id}: GET
/api/v1/scores: GET POST
/api/v1/stats/scores: GET
/api/v1/export/otlp: GET
/api/v1/export/spans: GET
/api/v1/import/spans: POST
/api/v1/import/logs: POST
/api/v1/import/remarks: POST
/api/v1/rules: GET
/api/v1/rules/{name}: GET
/api/v1/rules/{name}/definition: GET
/api/v1/rules/{name}/series: GET
/api/v1/traces/{trace_id}/explain: GET
/api/v1/rules/{name}/backfills: POST
/api/v1/rules/{name}/backfills/{backfill_id}: GET DELETE
/api/v1/alerts: GET
/api/v1/labels: POST GET DELETE
/api/v1/calibrations: POST GET
/api/v1/calibrations/{calibration_id}: GET
/api/v1/datasets: GET
/api/v1/datasets/{name}: GET
/api/v1/datasets/{name}/versions: GET
/api/v1/datasets/{name}/diff: GET
/api/v1/datasets/{name}/cases: GET POST
/api/v1/datasets/{name}/traces: POST
/api/v1/datasets/{name}/cases/{case_id}: GET PATCH DELETE
/api/v1/runs: POST GET
/api/v1/runs/{run_id}: GET
/api/v1/runs/{run_id}/report: GET
/api/v1/runs/{run_id}/comparison: GET
/api/v1/ab: GET
/api/v1/ab/{test}: GET
/api/v1/issues: GET
/api/v1/issues/lookup: POST
/api/v1/issues/names: POST
/api/v1/issues/{issue_id}: GET PATCH
/api/v1/issues/{issue_id}/merge: POST
/api/v1/issues/{issue_id}/dataset: POST
/api/v1/causes: GET POST
/api/v1/causes/{cause_id}: GET PATCH DELETE
/api/v1/causes/{cause_id}/merge: POST
/api/v1/causes/{cause_id}/notes/{note_id}: DELETE
/api/v1/causes/{cause_id}/dataset: POST
/api/v1/causes/{cause_id}/rubric: GET
/api/v1/notes: GET
/api/v1/notes/suggestions: POST
/api/v1/deletions: POST GET
/api/v1/keys: POST GET
/api/v1/keys/{key_id}: DELETE
/: GET
/traces: GET
/traces/{trace_id}: GET
/traces/{trace_id}/spans/{span_id}: GET
/sessions: GET
/spans: GET
/rules: GET
/rules/{name}: GET
/rules/{name}/calibrate: POST
/rules/{name}/backfills: POST
/rules/{name}/backfills/{backfill_id}/cancel: POST
/rules/{name}/edit: GET POST
/rules/{name}/try: POST
/rules/{name}/mark: POST
/rules/{name}/on: POST
/rules/{name}/switch: POST
/rules/{name}/toml: GET
/new-rule: GET POST
/new-dataset: POST
/datasets/{name}/rename: POST
/datasets/{name}/archive: POST
/datasets/{name}/add: GET POST
/datasets/{name}/upload: POST
/traces/dataset: POST
/traces/{trace_id}/spans/{span_id}/images/{number}: GET
/labels: GET
/review: GET
/review/author: POST
/review/{trace_id}: GET POST
/issues: GET
/issues/names: POST
/issues/{cause_id}: GET
/issues/{cause_id}/status: POST
/causes: GET POST
/causes/suggestions: POST
/causes/suggestions/dismiss: POST
/causes/{cause_id}: GET POST
/causes/{cause_id}/merge: POST
/causes/{cause_id}/remove: POST
/causes/{cause_id}/ungroup: POST
/causes/{cause_id}/dataset: POST
/datasets: GET POST
/datasets/{name}: GET
/datasets/{name}/versions: GET
/datasets/{name}/diff: GET
/datasets/{name}/download: GET
/datasets/{name}/case: GET POST
/datasets/{name}/remove: POST
/experiments: GET
/experiments/compare: GET
/experiments/runs/{run_id}: GET
/experiments/runs/{run_id}/case: GET
/ab: GET
/sign-in: GET POST
/sign-out: POST
"""


def pinned(table):
    """Each line is a name, a colon and words; an indented line goes on with the one before."""
    lines = re.sub(r"\n +", " ", table).strip().splitlines()
    return {name: words.split() for name, _, words in (line.partition(":") for line in lines)}


def parameters(function):
    """As a signature has them, less annotations and defaults; `name=` has a default."""
    signature = inspect.signature(function)
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else 0)
        for each in signature.parameters.values()
        if each.name != "self"
    ]
    return re.findall(r"[*\w/]+=?", str(inspect.Signature(bare)).replace("=0", "="))


def names_in(module):
    for name in module.__all__:
        found = getattr(module, name)
        made_for_users = found in (spanloop.Span, FinishedSpan)  # so their constructors are not public
        yield name, parameters(found) if callable(found) and not made_for_users else []
        for member, value in vars(found).items() if inspect.isclass(found) else ():
            if not member.startswith(("_", "model_")) and (inspect.isfunction(value) or isinstance(value, property)):
                yield f"{name}.{member}", parameters(value) if callable(value) else []


def flags(command):
    """An argument is in upper case."""
    return [
        word
        for each in command.params
        for word in (each.opts + each.secondary_opts if each.param_type_name == "option" else [each.name.upper()])
    ]


def test_no_other_module_is_public():
    found = [
        f"{package.__name__}.{module.name}"
        for package in (spanloop, spanloop_evals)
        for module in pkgutil.iter_modules(package.__path__)
        if not module.name.startswith("_")
    ]
    assert sorted(["spanloop", "spanloop_evals", *found]) == sorted(MODULES)
    assert spanloop_collector.__all__ == []


@pytest.mark.parametrize("name", MODULES)
def test_names_and_parameters(name):
    module = importlib.import_module(name)
    assert dict(names_in(module)) == pinned(MODULES[name])
    assert set(module.__all__) <= set(dir(module))


def test_what_users_meet_without_importing_it():
    found = {
        kind.__name__: list(kind.__annotations__)
        for kind in (Options, ToolCall, Message, Attachment, Document, Comparison)
    }
    assert found == pinned(FIELDS)


def test_commands_and_flags():
    found = {path.removeprefix("spanloop "): flags(command) for path, command in generate.commands()}
    assert found == pinned(COMMANDS)


def test_keys_of_the_config():
    assert {title: list(table["properties"]) for title, table in generate.tables()} == pinned(CONFIG)


def test_routes(api):
    found = defaultdict(set)
    for route in iter_route_contexts(api.collector._server.config.app.routes):
        if not route.path.startswith("/static"):
            found[route.path_format] |= route.methods - {"HEAD"}
    assert found == {path: set(methods) for path, methods in pinned(ROUTES).items()}
