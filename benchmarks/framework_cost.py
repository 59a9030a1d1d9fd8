"""What tracing adds to a LangGraph request: `spanloop.init` beside Langfuse's and Phoenix's integrations.

    python benchmarks/framework_cost.py [--peer NAME=PYTHON ...] [--rounds 5]

A request is three calls of a model in the process, two tool calls and a retriever, after 20 earlier messages. Each
set-up runs in a process of its own and exports to a loopback endpoint. Each process first times the same graph
untraced, so a peer may have other versions of LangGraph. A peer's environment needs langchain, and:

    langfuse: langfuse    phoenix: arize-phoenix-otel openinference-instrumentation-langchain
"""

import argparse
import json
import sys
import time
from statistics import median

from sdk_cost import count_spans, in_child, keeping_requests

BURSTS, REQUESTS = 6, 10


def with_spanloop(url):
    import spanloop

    spanloop.init(service="benchmark", endpoint=url)
    return {}, spanloop.flush


def with_langfuse(url):
    from langfuse import Langfuse
    from langfuse.langchain import CallbackHandler

    client = Langfuse(public_key="none", secret_key="none", base_url=url)
    return {"callbacks": [CallbackHandler()]}, client.flush


def with_phoenix(url):
    from phoenix.otel import register

    endpoint = f"{url}/v1/traces"
    provider = register(endpoint=endpoint, protocol="http/protobuf", batch=True, auto_instrument=True, verbose=False)
    return {}, provider.force_flush


SET_UPS = {"spanloop": with_spanloop, "langfuse": with_langfuse, "phoenix": with_phoenix}


def order_support():
    from langchain_core.documents import Document
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langchain_core.retrievers import BaseRetriever
    from langchain_core.tools import tool
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    class Model(BaseChatModel):
        _llm_type = property(lambda self: "scripted")

        def _generate(self, messages, stop=None, run_manager=None, **options):
            done = sum(message.type == "tool" for message in messages)
            calls = [{"name": "get_order", "args": {"order_id": "A-1042"}, "id": f"call_{done}"}] if done < 2 else []
            reply = AIMessage("" if calls else "It ships today.", tool_calls=calls)
            return ChatResult(generations=[ChatGeneration(message=reply)])

    class Policies(BaseRetriever):
        def _get_relevant_documents(self, query, *, run_manager):
            return [Document("Pending orders can be cancelled.")]

    @tool
    def get_order(order_id: str) -> dict:
        """Look an order up."""
        return {"status": "pending"}

    def retrieve(state):
        return {"messages": [("system", Policies().invoke(state["messages"][-1].content)[0].page_content)]}

    def agent(state):
        return {"messages": [Model().invoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_sequence([retrieve, agent]).add_node("tools", ToolNode([get_order]))
    graph.add_edge(START, "retrieve").add_conditional_edges("agent", tools_condition).add_edge("tools", "agent")
    return graph.compile()


def measure(name, url):
    graph = order_support()
    earlier = [
        (role, f"Message {n}. " + "Some words about an order. " * 10) for n in range(10) for role in ("user", "ai")
    ]

    def timed(config, flush):
        def burst():
            durations = []
            for _ in range(REQUESTS):
                before = time.perf_counter()
                graph.invoke({"messages": [*earlier, ("user", "Where is order A-1042?")]}, config)
                durations.append(time.perf_counter() - before)
            flush()
            return durations

        burst()
        cpu = time.process_time()
        durations = [duration for _ in range(BURSTS) for duration in burst()]
        return median(durations), (time.process_time() - cpu) / len(durations)

    plain = timed({}, lambda: None)
    traced = timed(*SET_UPS[name](url))
    return {"plain": plain[0], "caller": traced[0] - plain[0], "cpu": traced[1] - plain[1]}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=PYTHON")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(measure(*json.loads(options.child))))
        return
    pythons = {"spanloop": sys.executable} | dict(peer.partition("=")[::2] for peer in options.peer)
    runs = {name: [] for name in pythons}
    with keeping_requests() as server:
        for _ in range(options.rounds):
            for name, python in pythons.items():
                server.bodies = []
                run = in_child(python, name, server.url, program=__file__)
                runs[name].append(run | {"spans": count_spans(server.bodies) / ((BURSTS + 1) * REQUESTS)})
    print("| integration | spans a request | ms untraced | ms added in the caller | ms of CPU added, with export |")
    print("|---|---|---|---|---|")
    for name, results in runs.items():
        figures = (f"{median(run[key] for run in results) * 1000:.1f}" for key in ("plain", "caller", "cpu"))
        print(f"| {name} | {results[0]['spans']:g} | {' | '.join(figures)} |")


if __name__ == "__main__":
    main()
