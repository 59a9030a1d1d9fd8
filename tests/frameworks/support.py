"""The scripted model behind every order-support agent, and a way to run one against a collector."""

import os
import subprocess
import sys

from tests.scripted_model import Reply, request_results

ANSWER = "Order A-1042 is cancelled."
CALLS = [("get_order", {"order_id": "A-1042"}), ("cancel_order", {"order_id": "A-1042", "reason": "customer asked"})]
RESULTS = [{"status": "pending"}, "cancelled"]
NO_TELEMETRY = {"LANGSMITH_TRACING": "false", "FASTMCP_CHECK_FOR_UPDATES": "off", "PYDANTIC_AI_NO_BANNER": "1"}


def cancel_the_order(request):
    """Look the order up, cancel it, and say so: three calls of 1,000 input tokens each."""
    done = len(request_results(request.body))
    return Reply(ANSWER, usage=(1000, 10)) if done == len(CALLS) else Reply(tool_calls=[CALLS[done]], usage=(1000, 10))


def environment_for(api, model, service):
    """The model and the collector are on loopback, and the frameworks send nothing to their vendors."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("LANG", "OPENAI_", "OTEL_"))}
    model_settings = {"OPENAI_BASE_URL": model.base_url, "OPENAI_API_KEY": "none"}
    return {**kept, **NO_TELEMETRY, **model_settings, "SPANLOOP_ENDPOINT": api.url, "SPANLOOP_SERVICE": service}


def run_program(path, *arguments, api, model, service, cwd=None):
    command, environment = [sys.executable, path, *arguments], environment_for(api, model, service)
    done = subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True, timeout=170)
    assert done.returncode == 0, done.stderr
    return done


def traces_of(api, service):
    """Each trace of a service, as its row in the list and as it is when opened."""
    rows = api.get("/traces", service=service, limit=100)["items"]
    return [(row, api.get(f"/traces/{row['trace_id']}")) for row in rows]
