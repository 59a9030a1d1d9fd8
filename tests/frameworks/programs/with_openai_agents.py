import asyncio
import threading

from setups import SETUP, finish, openinference, request, set_up, shop, tools

set_up(openinference("openai_agents:OpenAIAgentsInstrumentor", "openai:OpenAIInstrumentor"))

import agents  # noqa: E402
import uvicorn  # noqa: E402
from agents.mcp import MCPServerStreamableHttp  # noqa: E402
from openai import AsyncOpenAI  # noqa: E402

if "instrumented" not in SETUP:  # the instrumentor's own default does the same
    agents.set_trace_processors([])


async def run(agent, name):
    with request():
        await agents.Runner.run(agent, name, run_config=agents.RunConfig(group_id=f"session of {name}"))
    with request():
        session = agents.SQLiteSession(f"session of {name}, streamed")
        async for _ in agents.Runner.run_streamed(agent, f"{name}, streamed", session=session).stream_events():
            pass
        session.close()


async def main():
    for name in ("plain", "decorated"):
        made = [agents.function_tool(function) for function in tools(name == "decorated")]
        await run(agents.Agent("support", model="gpt-4o-mini", tools=made), name)
        chat = agents.OpenAIChatCompletionsModel("gpt-4o-mini", AsyncOpenAI())
        settings = agents.ModelSettings(include_usage=True)
        await run(agents.Agent("support", model=chat, model_settings=settings, tools=made), f"{name}, chat completions")

    server = uvicorn.Server(uvicorn.Config(shop().streamable_http_app(), port=0, log_level="error"))
    threading.Thread(target=server.run, daemon=True).start()
    while not server.started:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    url = f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}/mcp"
    async with MCPServerStreamableHttp({"url": url}, client_session_timeout_seconds=60) as connection:
        await run(agents.Agent("support", model="gpt-4o-mini", mcp_servers=[connection]), "mcp")


asyncio.run(main())
finish()
