"""LangChain's default MCP client, which starts a server anew for each call.

Its argument is the servers, as JSON. It reads a call from each line, and prints the result's texts.
"""

import asyncio
import json
import sys

from langchain_mcp_adapters.client import MultiServerMCPClient


async def main() -> None:
    client = MultiServerMCPClient(json.loads(sys.argv[1]))
    tools = {tool.name: tool for tool in await client.get_tools()}
    for line in sys.stdin:
        name, arguments = json.loads(line)
        blocks = await tools[name].ainvoke(arguments)
        print(json.dumps([block["text"] for block in blocks]), flush=True)


asyncio.run(main())
