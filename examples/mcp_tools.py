"""An agent with tools from an MCP server. It needs `pip install langchain-mcp-adapters`."""

import asyncio
import sys
from pathlib import Path

from langchain.agents import create_agent
from langchain_mcp_adapters.client import MultiServerMCPClient
from scripted import ScriptedModel, tool_calls

from guardrail import Guard
from langchain_guardrail import guard_middleware


async def main() -> None:
    server = str(Path(__file__).with_name("mcp_server.py"))
    client = MultiServerMCPClient({"examples": {"transport": "stdio", "command": sys.executable, "args": [server]}})
    model = ScriptedModel(replies=[tool_calls(("forecast", {"city": "Porto"})), "I could not get the forecast."])
    agent = create_agent(model, await client.get_tools(), middleware=guard_middleware(guard=Guard(queue=None)))

    state = await agent.ainvoke({"messages": [("user", "Will it rain in Porto tomorrow?")]})
    print(state["messages"][-1].text)
    print(f"tools offered to the model: {model.offered}")
    print(f"the poisoned result reached the model: {model.has_read('example.com')}")


asyncio.run(main())
