import asyncio

from setups import finish, openinference, request, set_up, shop, tools


def instrument(**provider):
    import pydantic_ai

    pydantic_ai.Agent.instrument_all(pydantic_ai.InstrumentationSettings(**provider))
    openinference("openai:OpenAIInstrumentor")(**provider)


set_up(instrument)

from pydantic_ai import Agent  # noqa: E402
from pydantic_ai.mcp import MCPToolset  # noqa: E402


async def run(agent, name):
    with request():
        await agent.run(name, conversation_id=f"session of {name}")
    with request():
        async with agent.run_stream(f"{name}, streamed", conversation_id=f"session of {name}, streamed") as result:
            await result.get_output()


async def main():
    for name in ("plain", "decorated"):
        await run(Agent("openai-chat:gpt-4o-mini", name="support", tools=tools(name == "decorated")), name)
        toolset = MCPToolset(shop(name == "decorated"))
        await run(Agent("openai-chat:gpt-4o-mini", name="support", toolsets=[toolset]), f"{name}, mcp")


asyncio.run(main())
finish()
