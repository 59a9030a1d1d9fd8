"""Beside a host that has OpenTelemetry of its own. Each test needs a process, since a global provider is set once."""

import json

import pytest

from tests.sdk.sink import run

HOST = """
        import json
        from opentelemetry import trace
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider, sampling
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

        exporter = InMemorySpanExporter()

        def install(sampler=sampling.DEFAULT_ON):
            provider = TracerProvider(sampler=sampler, resource=Resource({"service.name": "host"}))
            provider.add_span_processor(SimpleSpanProcessor(exporter))
            trace.set_tracer_provider(provider)
            return provider

        @spanloop.tool
        def look_up(question, password):
            trace.get_current_span().set_attribute("rows", 3)
            trace.get_tracer("host").start_span("query", attributes={"password": "as the host wants it"}).end()
            raise KeyError(question)

        def serve():
            tracer = trace.get_tracer("host")
            tracer.start_span("health check").end()
            with tracer.start_as_current_span("request"), spanloop.context(user_id="u"), spanloop.span("agent"):
                try:
                    look_up("private words", "hunter2")
                except KeyError:
                    pass
            with spanloop.span("job") as job:
                tracer.start_span("job query").end()
            spanloop.feedback(job.trace_id, True)
            tracer.start_span("framework", attributes={"gen_ai.operation.name": "chat"}).end()
            print(json.dumps([json.loads(span.to_json()) for span in exporter.get_finished_spans()]))
"""
TOOL = "execute_tool look_up"
EVERY_SPAN = ["health check", "query", TOOL, "agent", "request", "job query", "job", "framework"]


def serve(set_up, sink, directory, **variables):
    """Serve the requests after these lines, and return what the host's exporter got, by name."""
    done = run(f"{HOST}\n        {set_up}\n        serve()", sink.url, directory, **variables)
    assert done.stderr == ""
    exported = json.loads(done.stdout)
    assert len({span["name"] for span in exported}) == len(exported)
    return {span["name"]: span for span in exported}


def test_both_backends_get_the_same_tree_and_only_ours_the_content(sink, tmp_path):
    hosts = serve("install(); spanloop.init()", sink, tmp_path)
    assert list(hosts) == EVERY_SPAN
    assert sink.names().count(TOOL) == 1 and set(sink.names()) == {*EVERY_SPAN, "feedback"} - {"health check"}
    for name in EVERY_SPAN[1:]:
        ours, theirs = sink.span(name), hosts[name]
        assert (theirs["context"]["trace_id"], theirs["context"]["span_id"]) == (
            f"0x{ours.trace_id}",
            f"0x{ours.span_id}",
        )
        assert theirs["parent_id"] == (ours.parent_id and f"0x{ours.parent_id}")
    assert "private words" not in json.dumps(hosts) and b"private words" in sink.bytes()
    assert hosts[TOOL]["status"] == {"status_code": "ERROR"}
    assert hosts[TOOL]["attributes"] == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "look_up",
        "spanloop.tool.read_only": False,
        "spanloop.mirror": True,
        "error.type": "KeyError",
        "user.id": "u",
        "rows": 3,
    }
    assert hosts["query"]["attributes"] == {"password": "as the host wants it", "user.id": "u"}
    assert sink.span("query").attributes == {"password": "[REDACTED]", "user.id": "u"}
    assert sink.span("agent").resource["service.name"] == "host"


@pytest.mark.parametrize(
    "set_up",
    [
        "install(); spanloop.init(share_content=True)",
        "spanloop.init(); trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(exporter))",
    ],
)
def test_a_host_that_asks_gets_the_content_redacted(set_up, sink, tmp_path):
    hosts = serve(set_up, sink, tmp_path)
    assert list(hosts) == EVERY_SPAN and sink.names().count(TOOL) == 1
    arguments = hosts[TOOL]["attributes"]["gen_ai.tool.call.arguments"]
    assert json.loads(arguments) == {"question": "private words", "password": "[REDACTED]"}
    assert [event["name"] for event in hosts[TOOL]["events"]] == ["exception"]


def test_the_hosts_sampler_decides_for_its_exporters_alone(sink, tmp_path):
    set_up = "install(sampling.ParentBasedTraceIdRatio(0)); trace.get_tracer('host'); spanloop.init()"
    assert serve(set_up, sink, tmp_path) == {}
    assert set(sink.names()) == {"agent", TOOL, "query", "job", "job query", "feedback", "framework"}
    assert sink.span("query").parent_id == sink.span(TOOL).span_id


def test_declining_leaves_the_global_provider_to_a_later_host(sink, tmp_path):
    hosts = serve("spanloop.init(global_provider=False); install()", sink, tmp_path)
    assert list(hosts) == ["health check", "query", "request", "job query", "framework"]
    assert sink.names() == [TOOL, "agent", "job", "feedback"]


def test_a_provider_that_does_nothing_takes_nothing_from_our_traces(sink, tmp_path):
    program = """
        from opentelemetry import trace
        trace.set_tracer_provider(trace.NoOpTracerProvider())
        spanloop.init()
        with spanloop.span("outer"), spanloop.span("inner"):
            pass
    """
    assert "cannot listen to NoOpTracerProvider" in run(program, sink.url, tmp_path).stderr
    assert sink.span("inner").parent_id == sink.span("outer").span_id != sink.span("inner").span_id


def test_mirrors_draw_nothing_from_the_programs_random_numbers(sink, tmp_path):
    program = f"""{HOST}
        import random
        install()
        spanloop.init()
        for _ in range(2):
            random.seed(1)
            with spanloop.span("seeded"):
                assert random.random() == random.Random(1).random()
    """
    run(program, sink.url, tmp_path)
    assert len({span.trace_id for span in sink.spans()}) == 2


@pytest.mark.parametrize("labels", ["span.set_attribute('team', 'a')", "span._attributes['team'] = 'a'"])
def test_a_hosts_processor_can_label_a_mirror_in_either_way(labels, sink, tmp_path):
    processor = f"type('Labels', (SpanProcessor,), {{'on_start': lambda self, span, **_: exec({labels!r})}})()"
    set_up = f"from opentelemetry.sdk.trace import SpanProcessor; install().add_span_processor({processor})"
    exported = serve(f"{set_up}; spanloop.init()", sink, tmp_path)
    assert {name: span["attributes"]["team"] for name, span in exported.items()} == dict.fromkeys(EVERY_SPAN, "a")
