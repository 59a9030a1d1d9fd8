"""A scripted OpenAI-compatible server on loopback, to put behind the real client.

    with ScriptedModel(refusal(429, headers={"retry-after": "0"}), verdict(True)) as model:
        judge("polite", criteria="...", model="scripted", base_url=model.base_url)

Steps answer requests in order, and the last one repeats. A step is a `Reply`, a text, or a function from the
`Request` to either.
"""

import json
import threading
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    content: str | None = None
    tool_calls: list[tuple[str, dict]] = field(default_factory=list)  # name and arguments
    finish_reason: str | None = None
    usage: tuple[int, int] | None = (100, 20)  # input and output tokens
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    body: object = None  # JSON, or bytes, to send in place of a completion
    delay_seconds: float = 0
    hang: bool = False  # send nothing until the server closes
    drip: bool = False  # send a byte now and then, for ever


@dataclass
class Request:
    path: str
    headers: dict[str, str]  # names in lower case
    body: dict

    @property
    def prompt(self):
        """The text of all messages."""
        return "\n\n".join(str(message.get("content") or "") for message in self.body["messages"])


def verdict(passed, reasoning="Scripted.", **reply):
    """What a binary judge expects."""
    return Reply(json.dumps({"reasoning": reasoning, "verdict": "pass" if passed else "fail"}), **reply)


def refusal(status, message="Scripted refusal.", *, code=None, param=None, **reply):
    """An error in OpenAI's shape."""
    error = {"message": message, "type": "invalid_request_error", "param": param, "code": code}
    return Reply(status=status, body={"error": error}, **reply)


class ScriptedModel:
    def __init__(self, *steps, tls=None):
        self._lock = threading.Lock()
        self.closing = threading.Event()
        self.script(*steps)
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.base_url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def script(self, *steps):
        """Start again with new steps, and forget the requests so far."""
        with self._lock:
            self._steps = list(steps) or [verdict(True)]
            self.requests = []

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            step = self._steps.pop(0) if len(self._steps) > 1 else self._steps[0]
        reply = step(request) if callable(step) else step
        return Reply(reply) if isinstance(reply, str) else reply

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        try:
            super().handle()
        except ConnectionError:  # a client that has met its deadline hangs up
            self.close_connection = True

    def do_POST(self):
        model = self.server.model
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        reply = model.answer(Request(self.path, {name.lower(): value for name, value in self.headers.items()}, body))
        if model.closing.wait(None if reply.hang else reply.delay_seconds):
            self.close_connection = True
            return
        content_type, payload = _encode(reply, body)
        self.send_response(reply.status)
        length = 10**9 if reply.drip else len(payload)
        for name, value in {"content-type": content_type, "content-length": length, **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        while reply.drip and not model.closing.wait(0.05):
            self.wfile.write(b" ")
        self.wfile.write(payload)

    def log_message(self, *_):
        pass


def _encode(reply, request):
    if reply.body is not None:
        return "application/json", reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
    if "input" in request:
        return _encode_response(reply, request)
    message = {"role": "assistant", "content": reply.content}
    if reply.tool_calls:
        message["tool_calls"] = [
            {
                "index": n,
                "id": _call_id(n, request),
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(a)},
            }
            for n, (name, a) in enumerate(reply.tool_calls)
        ]
    ending = {"index": 0, "finish_reason": reply.finish_reason or ("tool_calls" if reply.tool_calls else "stop")}
    usage = reply.usage and dict(zip(("prompt_tokens", "completion_tokens"), reply.usage, strict=True))
    if usage:
        usage["total_tokens"] = sum(reply.usage)
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": 1_700_000_000, "model": request.get("model")}
    if not request.get("stream"):
        whole = {**head, "object": "chat.completion", "choices": [{**ending, "message": message}], "usage": usage}
        return "application/json", json.dumps(whole).encode()
    chunks = [{"choices": [{"index": 0, "delta": message}]}, {"choices": [{**ending, "delta": {}}]}]
    if request.get("stream_options", {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    events = [json.dumps({**head, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
    return "text/event-stream", "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]).encode()


def _call_id(number, request):
    """An id that no earlier call of the conversation has."""
    return f"call_{number + len(request_results(request))}"


def request_results(body):
    """The results of tools in a request to either API."""
    items = body.get("messages") or body["input"]
    return [
        i for i in items if isinstance(i, dict) and (i.get("role") == "tool" or i.get("type") == "function_call_output")
    ]


def _encode_response(reply, request):
    """The reply in the shape of the Responses API."""
    output = [
        {
            "type": "function_call",
            "id": f"fc_{n}",
            "call_id": _call_id(n, request),
            "name": name,
            "arguments": json.dumps(a),
        }
        for n, (name, a) in enumerate(reply.tool_calls)
    ]
    if reply.content is not None:
        text = {"type": "output_text", "text": reply.content, "annotations": []}
        output.append({"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [text]})
    usage = reply.usage and {
        **dict(zip(("input_tokens", "output_tokens"), reply.usage, strict=True)),
        "total_tokens": sum(reply.usage),
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    head = {
        "id": f"resp_{uuid.uuid4().hex}",
        "object": "response",
        "created_at": 1_700_000_000,
        "model": request["model"],
    }
    head |= {"tools": request.get("tools", []), "tool_choice": "auto", "parallel_tool_calls": True}
    whole = {
        **head,
        "instructions": request.get("instructions"),
        "status": "completed",
        "output": output,
        "usage": usage,
    }
    if not request.get("stream"):
        return "application/json", json.dumps(whole).encode()
    events = [{"type": "response.created", "response": {**head, "status": "in_progress", "output": []}}]
    for index, item in enumerate(output):
        events += [
            {"type": f"response.output_item.{stage}", "output_index": index, "item": item}
            for stage in ("added", "done")
        ]
    events.append({"type": "response.completed", "response": whole})
    frames = (f"event: {e['type']}\ndata: {json.dumps({**e, 'sequence_number': n})}\n\n" for n, e in enumerate(events))
    return "text/event-stream", "".join(frames).encode()
