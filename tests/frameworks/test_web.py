"""Under FastAPI, Flask and Django, a streamed answer is one trace, and a `context` block keeps its hold."""

from typing import Annotated

import flask
import pytest
from celery import Celery
from django.conf import settings
from django.http import StreamingHttpResponse
from fastapi import Depends, FastAPI
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient
from sse_starlette import EventSourceResponse, ServerSentEvent

import spanloop
from spanloop.testing import capture


@pytest.fixture
def spans():
    with capture() as captured:
        yield captured


def agent_in(spans):
    (agent,) = [span for span in spans if span.name.startswith("invoke_agent")]
    return agent


@spanloop.tool(read_only=True)
def get_order(order_id):
    return "pending"


def body():
    yield "It is "
    yield get_order("A")


async def async_body():
    for piece in body():
        yield piece


async def events():
    for piece in body():
        yield ServerSentEvent(piece, event="token")


def through_fastapi(view):
    app = FastAPI()
    app.get("/")(view)
    with TestClient(app) as client:
        return client.get("/").text


def through_flask(view):
    app = flask.Flask("shop")
    app.get("/")(view)
    with app.test_client().get("/") as reply:
        return reply.text


def through_django(view):
    if not settings.configured:
        settings.configure()
    response = view()
    text = b"".join(response).decode()
    response.close()
    return text


RESPONSES = {
    "starlette": (through_fastapi, lambda: StreamingResponse(body())),
    "starlette, async": (through_fastapi, lambda: StreamingResponse(async_body())),
    "server-sent events": (through_fastapi, lambda: EventSourceResponse(events())),
    "flask": (through_flask, lambda: flask.Response(body())),
    "flask, with its context": (through_flask, lambda: (flask.Response(flask.stream_with_context(body())), 200)),
    "django": (through_django, lambda: StreamingHttpResponse(body())),
}


@pytest.mark.parametrize("kind", [*RESPONSES, "flask, bare"])
def test_a_view_that_streams_is_one_trace_with_its_answer(spans, kind):
    serve, respond = RESPONSES.get(kind, (through_flask, lambda: flask.stream_with_context(body())))
    assert "pending" in serve(spanloop.agent(lambda: respond()))
    (tool,) = [span for span in spans if span.name == "execute_tool get_order"]
    assert (agent_in(spans).output, tool.parent_id) == ("It is pending", agent_in(spans).span_id)
    assert "spanloop.ending" not in agent_in(spans).attributes


@pytest.mark.parametrize("kind", RESPONSES)
def test_a_block_around_a_streaming_response_reaches_its_body(spans, kind):
    serve, respond = RESPONSES[kind]

    def view():
        with spanloop.context(user_id="u1", capture=False):
            return respond()

    assert "pending" in serve(view)
    get_order("afterwards")
    tools = [span for span in spans if span.name == "execute_tool get_order"]
    assert [(span.attributes.get("user.id"), span.output) for span in tools] == [("u1", None), (None, "pending")]


def test_closing_an_unread_response_closes_its_body_and_ends_the_span(spans):
    original = body()
    response = spanloop.agent(lambda: flask.Response(original))()
    response.close()
    assert list(original) == [] and agent_in(spans).attributes["spanloop.ending"] == "closed_early"


async def signed_in_async():
    with spanloop.context(user_id="u1", capture=False):
        yield


def signed_in():
    with spanloop.context(user_id="u1", capture=False):
        yield


@pytest.mark.parametrize("dependency", [signed_in, signed_in_async])
@pytest.mark.parametrize("kind", ["plain", "async", "generator"])
def test_a_block_in_a_dependency_reaches_the_route(spans, dependency, kind):
    needs = Annotated[None, Depends(dependency)]

    def plain(_: needs):
        return "private"

    async def asynchronous(_: needs):
        return "private"

    async def generator(_: needs):
        yield "private"

    route = {"plain": plain, "async": asynchronous, "generator": generator}[kind]
    assert "private" in through_fastapi(spanloop.agent(route))
    assert (agent_in(spans).attributes.get("user.id"), agent_in(spans).output) == ("u1", None)


def test_a_celery_task_that_retries_has_not_failed(spans):
    app = Celery(broker="memory://", backend="cache+memory://", set_as_current=False, fixups=[])

    @app.task(bind=True)
    @spanloop.agent
    def job(self, question):
        if not self.request.retries:
            raise self.retry(countdown=0)
        return "done"

    assert job.apply(("hello",)).get() == "done"
    endings = [(span.status.is_ok, span.attributes.get("spanloop.ending"), span.output) for span in spans]
    assert endings == [(True, "control_flow", None), (True, None, "done")]
