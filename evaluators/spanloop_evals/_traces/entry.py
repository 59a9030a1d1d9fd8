"""The entry span of a trace: the call that a case records, and that an experiment makes again.

A request handler or a step may surround the agent in production. An experiment calls the agent alone, so evaluators
are shown the agent's own input and output in both places.
"""

from __future__ import annotations

from dataclasses import replace

from spanloop_evals._traces.dialects.conversation import question_and_answer
from spanloop_evals._traces.model import Span, Trace
from spanloop_evals._traces.tree import outermost, parents_of, within
from spanloop_evals._traces.turns import add_question_and_answer


def top_span(trace: Trace) -> Span | None:
    """Return the root, or the span that stands in for a missing one."""
    return next((span for span in trace.spans if span.span_id == trace.root_span_id), None)


def entry_span(trace: Trace) -> Span | None:
    """Return the outermost agent; or the top span if there is none, or if it is a function that calls several."""
    top, agents = top_span(trace), _outermost_agents(trace)
    if not agents or (len(agents) > 1 and top and is_decorated(top)):
        return top
    return agents[0]


def agent_view(trace: Trace) -> Trace:
    """Return the trace with the input, output and error of the one agent that it surrounds, if it does."""
    top, agents = top_span(trace), _outermost_agents(trace)
    if top is None or len(agents) != 1 or (agent := agents[0]) is top:
        return trace
    view = replace(trace, error=agent.error or trace.error)
    # A framework may call one stage of its own run an agent, so without a decorator the whole run is the agent.
    if is_decorated(top) or is_decorated(agent):
        inside = within({agent.span_id}, (span.span_id for span in trace.spans), parents_of(trace.spans))
        question, view.output = question_and_answer(agent, [span for span in trace.spans if span.span_id in inside])
        view.input = trace.input if question is None else question
    return add_question_and_answer(view)


def is_decorated(span: Span) -> bool:
    """Tell whether our SDK recorded the span's arguments, so that its function can be called with them."""
    return "spanloop.input" in span.attributes


def _outermost_agents(trace: Trace) -> list[Span]:
    return outermost([span for span in trace.spans if span.kind == "agent"], parents_of(trace.spans))
