"""A coding agent's trace as OTLP protobuf: 100 model calls that each repeat a history of 50 to 400 KB, 25 MB in all."""

from __future__ import annotations

import base64
import json
import random
import sysconfig
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

# The standard library's source, so that the text compresses as a coding agent's does.
SOURCE = "".join(path.read_text("utf-8") for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
CALLS, PROMPT_CHARS, RESULT_CHARS = 100, 50_000, 3500
ROOT = bytes(7) + b"\1"


def request_of(spans: list[dict[str, Any]], **resource: str) -> bytes:
    """Each span is the fields of an OTLP span, with `attributes` as a dict."""
    request = ExportTraceServiceRequest()
    group = request.resource_spans.add()
    scope = group.scope_spans.add()
    _set(group.resource, {"service.name": "coder", **resource})
    for fields in spans:
        now = time.time_ns()
        span = scope.spans.add(start_time_unix_nano=now, end_time_unix_nano=now + 10**6, **fields | {"attributes": []})
        _set(span, fields.get("attributes", {}))
    return request.SerializeToString()


def _set(holder: Any, attributes: dict[str, Any]) -> None:
    for key, value in attributes.items():
        setattr(holder.attributes.add(key=key).value, "string_value" if isinstance(value, str) else "int_value", value)


def root(trace_id: bytes, question: Any, session: str = "", answer: str = "Done.") -> dict[str, Any]:
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": session}
    attributes |= {"spanloop.input": json.dumps({"task": question}), "spanloop.output": json.dumps(answer)}
    return {"trace_id": trace_id, "span_id": ROOT, "name": "invoke_agent coder", "attributes": attributes}


def bodies(trace_id: bytes, session: str, answer: str = "Done.", image_bytes: int = 0) -> Iterator[bytes]:
    """Yield requests of about 4 MB, with the root last."""
    rng = random.Random(trace_id)
    image = {"type": "blob", "modality": "image", "content": base64.b64encode(rng.randbytes(image_bytes)).decode()}
    history: list[dict[str, Any]] = [
        {"role": "system", "parts": [{"type": "text", "content": SOURCE[:PROMPT_CHARS]}]},
        {"role": "user", "parts": [{"type": "text", "content": "Fix the bug."}, *([image] if image_bytes else [])]},
    ]
    spans, size = [], 0
    for number in range(CALLS):
        arguments, at = {"path": f"{number}.py"}, rng.randrange(len(SOURCE) - RESULT_CHARS)
        asked = {"type": "tool_call", "id": str(number), "name": "read_file", "arguments": arguments}
        reply, result = {"role": "assistant", "parts": [asked]}, SOURCE[at : at + RESULT_CHARS]
        chat = {"operation.name": "chat", "request.model": "gpt-4o", "input.messages": json.dumps(history)}
        chat["output.messages"] = json.dumps([reply])
        tool = {"operation.name": "execute_tool", "tool.name": "read_file", "tool.call.id": str(number)}
        tool |= {"tool.call.arguments": json.dumps(arguments), "tool.call.result": json.dumps(result)}
        for each in (chat, tool):
            ids = {"trace_id": trace_id, "span_id": rng.randbytes(8), "parent_span_id": ROOT}
            attributes = {f"gen_ai.{key}": value for key, value in each.items()}
            spans.append({**ids, "name": each["operation.name"], "attributes": attributes})
        answered = {"type": "tool_call_response", "id": str(number), "response": result}
        history += [reply, {"role": "tool", "parts": [answered]}]
        if (size := size + len(chat["input.messages"])) > 4_000_000:
            yield request_of(spans)
            spans, size = [], 0
    yield request_of([*spans, root(trace_id, "Fix the bug.", session, answer)])
