"""GenAI events that are sent as OTLP logs become events of their spans."""

import grpc
import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.logs import LogRecord
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2_grpc import LogsServiceStub
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.trace import NonRecordingSpan, SpanContext, set_span_in_context

from spanloop_collector.store.admin.deletions import expire
from tests.harness import free_port, new_trace_id, span

CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o-mini"}
CALL = {"id": "c1", "type": "function", "function": {"name": "get_order", "arguments": '{"order_id": "A"}'}}
ONE_FOR_EACH_MESSAGE = [
    ("gen_ai.system.message", {"content": "Be brief."}, {}),
    ("gen_ai.user.message", {"content": "Where is my zeppelin?"}, {}),
    ("gen_ai.user.message", {"content": "Where is my zeppelin?"}, {}),
    ("gen_ai.assistant.message", {"tool_calls": [CALL]}, {}),
    ("gen_ai.tool.message", {"id": "c1", "content": "pending"}, {}),
    ("gen_ai.choice", {"index": 0, "finish_reason": "stop", "message": {"content": "On its way."}}, {}),
]
DETAILS = {
    "gen_ai.input.messages": [{"role": "user", "parts": [{"type": "text", "content": "Where is my zeppelin?"}]}],
    "gen_ai.output.messages": [{"role": "assistant", "parts": [{"type": "text", "content": "On its way."}]}],
}


def emit(api, trace_id, events):
    """Send events of span 1 through OpenTelemetry's own logger and exporter, all at one instant."""
    provider = LoggerProvider(shutdown_on_exit=False)
    provider.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter(f"{api.url}/v1/logs")))
    context = set_span_in_context(NonRecordingSpan(SpanContext(int(trace_id, 16), 1, False)))
    for name, body, attributes in events:
        record = LogRecord(timestamp=5, context=context, event_name=name, body=body, attributes=attributes)
        provider.get_logger("test").emit(record)
    provider.shutdown()


@pytest.mark.parametrize("logs_first", [True, False])
@pytest.mark.parametrize(
    "events", [ONE_FOR_EACH_MESSAGE, [("gen_ai.client.inference.operation.details", None, DETAILS)]]
)
def test_content_joins_its_span_in_lists_traces_and_searches(module_api, events, logs_first):
    api, id = module_api, new_trace_id()
    if logs_first:
        emit(api, id, events)
    api.send(span(id, attributes=CHAT), service=id)
    emit(api, id, events)  # a resend, if they came first

    (row,) = api.get("/traces", service=id, q="ZEPPELIN")["items"]
    assert (row["input"], row["output"], row["span_count"]) == ("Where is my zeppelin?", "On its way.", 1)
    (call,) = api.get(f"/traces/{id}")["spans"]
    assert [event["name"] for event in call["events"]] == [name for name, _, _ in events]
    if len(events) > 1:
        assert [each["role"] for each in call["input_messages"]] == ["system", "user", "user", "assistant", "tool"]
        assert call["input_messages"][3]["tool_calls"][0]["arguments"] == {"order_id": "A"}


def test_an_evaluation_finds_its_span_by_response_id_and_other_logs_are_refused_by_count(start_collector):
    api, id = start_collector(grpc_port=(grpc_port := free_port())), new_trace_id()
    api.send(span(id, attributes=CHAT | {"gen_ai.response.id": f"chatcmpl-{id}"}))
    request = ExportLogsServiceRequest()
    records = request.resource_logs.add().scope_logs.add().log_records
    records.add().body.string_value = "GET /health 200"
    for response_id in (f"chatcmpl-{id}", "chatcmpl-that-never-arrived"):
        record = records.add(event_name="gen_ai.evaluation.result")
        for key, text in {"gen_ai.evaluation.name": "relevance", "gen_ai.response.id": response_id}.items():
            record.attributes.add(key=key).value.string_value = text

    partial = api.http.post("/v1/logs", json=MessageToDict(request)).json()["partialSuccess"]
    assert partial["rejectedLogRecords"] == "2" and "only GenAI events" in partial["errorMessage"]
    with grpc.insecure_channel(f"127.0.0.1:{grpc_port}") as channel:
        assert LogsServiceStub(channel).Export(request).partial_success.rejected_log_records == 2
    (event,) = api.get(f"/traces/{id}")["spans"][0]["events"]
    assert event["attributes"]["gen_ai.evaluation.name"] == "relevance"
    assert api.http.post("/v1/logs", json={"resourceLogs": 1}).status_code == 400


def test_deletion_and_retention_take_the_events_too(api):
    deleted, old = new_trace_id(), new_trace_id()
    for id in (deleted, old):
        api.send(span(id, attributes=CHAT))
        emit(api, id, ONE_FOR_EACH_MESSAGE)
    assert api.cli("delete", deleted).returncode == 0
    assert api.store.query("SELECT DISTINCT trace_id FROM span_events") == [{"trace_id": old}]
    expire(api.store, 2**62)
    assert api.store.query("SELECT trace_id FROM span_events") == []
