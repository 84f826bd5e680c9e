"""Several real MCP servers under the Python SDK's client, and a count of what a model would pay."""

import json
import os
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters, types

from harness import tools
from harness.gate import Word
from harness.origin import Origin

RECOMMENDED = ["--show", "image/*", "--max-text", "20KiB"]


class Desktop:
    """`read` is the characters of every result, and `written` those of every call's arguments."""

    def __init__(self, running: AsyncExitStack, home: Path, origin: Origin, is_gated: bool):
        self.running, self.home, self.origin, self.is_gated = running, home, origin, is_gated
        self.folder = home / "Documents"
        self.folder.mkdir()
        self.clients: dict[str, Client] = {}
        self.read = self.written = 0

    async def call(self, server: str, tool: str, **arguments: Any) -> list[str]:
        """The text or the base64 of each block."""
        client = self.clients.get(server) or await self.start(server)
        result = await client.call_tool(tool, arguments)
        blocks = [content_of(block) for block in result.content]
        assert not result.is_error, [block[:1000] for block in blocks]
        self.read += sum(map(len, blocks))
        self.written += len(json.dumps(arguments))
        return blocks

    async def start(self, server: str) -> Client:
        command, *args = map(str, self.command(server))
        # With no node on its PATH, mcp-server-fetch does not try to install an extractor.
        env = {"HOME": str(self.home), "PATH": ""}
        client = Client(StdioServerParameters(command=command, args=args, env=env))
        self.clients[server] = await self.running.enter_async_context(client)
        await client.list_tools()
        return client

    def command(self, server: str) -> list[Word]:
        fetchgate = os.environ["FETCHGATE"]
        if server == "web" and self.is_gated:
            local = self.origin.url(host="127.0.0.1")
            return [fetchgate, "tools", "--dir", self.folder, "--allow", local]
        relay = [fetchgate, "mcp", *RECOMMENDED, "--"] if self.is_gated else []
        match server:
            case "files":
                return [*relay, *reference_server("filesystem"), self.folder]
            case "markitdown":
                return [*relay, tools.program("markitdown", "markitdown-mcp")]
            case "web":
                return fetch_server()
            case _:
                workshop = Path(__file__).parent.parent / "servers/mcp_workshop.py"
                return [*relay, sys.executable, workshop, "stdio"]


def fetch_server() -> list[Word]:
    """Without its own address check, so that it can reach the test's origins."""
    program = tools.program("mcpfetch", "mcp-server-fetch")
    return [program, "--ignore-robots-txt", "--allow-private-ips"]


def reference_server(name: str) -> list[Word]:
    package = tools.folder("mcp") / f"node_modules/@modelcontextprotocol/server-{name}"
    return [tools.program("node", "node"), package / "dist/index.js"]


def content_of(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=content) | types.ImageContent(data=content):
            return content
        case types.EmbeddedResource(resource=types.BlobResourceContents(blob=content)):
            return content
    raise ValueError(f"no job expects a {block.type} block")
