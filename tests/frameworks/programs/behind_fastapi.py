"""A LangGraph agent that streams events from FastAPI, in a host whose own exporter also sends to the collector."""

import os

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import spanloop

provider = TracerProvider(resource=Resource({"service.name": os.environ["SPANLOOP_SERVICE"]}))
exporter = OTLPSpanExporter(f"{os.environ['SPANLOOP_ENDPOINT']}/v1/traces")
provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=600_000))
trace.set_tracer_provider(provider)
spanloop.init()

from fastapi import FastAPI  # noqa: E402
from fastapi.responses import StreamingResponse  # noqa: E402
from fastapi.testclient import TestClient  # noqa: E402
from langchain.agents import create_agent  # noqa: E402
from langchain.tools import ToolRuntime, tool  # noqa: E402
from langchain_core.runnables import RunnableConfig  # noqa: E402
from langchain_openai import ChatOpenAI  # noqa: E402


@tool
@spanloop.tool(read_only=True)
def get_order(order_id: str, runtime: ToolRuntime) -> dict[str, str]:
    """Look an order up."""
    return {"status": "pending"}


@tool
@spanloop.tool
def cancel_order(order_id: str, reason: str, config: RunnableConfig) -> str:
    """Cancel an order."""
    return "cancelled"


agent = create_agent(ChatOpenAI(model="gpt-4o-mini", stream_usage=True), [get_order, cancel_order])
app = FastAPI()
FastAPIInstrumentor.instrument_app(app)


@app.post("/chat")
async def chat(body: dict):
    async def events():
        async for chunk, source in agent.astream(body, {"configurable": {"thread_id": "s1"}}, stream_mode="messages"):
            if source["langgraph_node"] == "model" and chunk.text:
                yield f"data: {chunk.text}\n\n"

    with spanloop.context(user_id="u1"):
        return StreamingResponse(events())


history = [("user", "Hello."), ("assistant", "How can I help?"), ("user", "Please cancel order A-1042.")]
with TestClient(app) as client:
    client.post("/chat", json={"messages": history}).raise_for_status()
assert spanloop.flush(60) and provider.force_flush()  # the host's copies arrive last
