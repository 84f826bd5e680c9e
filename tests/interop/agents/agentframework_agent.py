"""agentframework_agent.py PORT MODEL_URL COMMAND…: a stock Microsoft Agent Framework agent.

Its executor reads only a message's text. COMMAND is an MCP server, whose `digest` tool it may use.
"""

import asyncio
import sys

import uvicorn
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from agent_framework import Agent, MCPStdioTool
from agent_framework.a2a import A2AExecutor
from agent_framework.openai import OpenAIChatCompletionClient
from starlette.applications import Starlette


async def main(port: int, model_url: str, command: list[str]) -> None:
    url = f"http://127.0.0.1:{port}/"
    card = AgentCard(
        name="clerk",
        description="Hands files to its tools.",
        version="1.0.0",
        supported_interfaces=[
            AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
        ],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="file", name="File", description="Files papers.", tags=["test"])],
    )
    client = OpenAIChatCompletionClient(model="mock", base_url=f"{model_url}/v1")
    tool = MCPStdioTool("workshop", command[0], args=command[1:], allowed_tools=["digest"])
    async with Agent(client=client, tools=[tool]) as agent:
        handler = DefaultRequestHandler(A2AExecutor(agent), InMemoryTaskStore(), card)
        routes = [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")]
        await uvicorn.Server(uvicorn.Config(Starlette(routes=routes), port=port)).serve()


asyncio.run(main(int(sys.argv[1]), sys.argv[2], sys.argv[3:]))
