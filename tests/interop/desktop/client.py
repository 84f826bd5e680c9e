"""Several real MCP servers under the Python SDK's client, and a count of what a model would pay."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters, types

from harness import tools
from harness.gate import Word
from harness.origin import Origin

EXAMPLES = Path(__file__).parents[3] / "examples/mcp"
# The program itself. The one on PATH is a script that needs an environment.
CHROMIUM = "/usr/lib/chromium/chromium"


class Desktop:
    """`read` is the characters of every result, and `written` those of every call's arguments.

    A server starts at its first call, in `cwd`. Its relay gets `flags`, and its client `options`.
    """

    def __init__(self, running: AsyncExitStack, home: Path, origin: Origin, is_gated: bool):
        self.running, self.home, self.origin, self.is_gated = running, home, origin, is_gated
        self.folder = self.cwd = home / "Documents"
        self.folder.mkdir()
        self.flags: Sequence[Word] = []
        self.options: dict[str, Any] = {}
        self.clients: dict[str, Client] = {}
        self.read = self.written = 0

    async def call(self, server: str, tool: str, **arguments: Any) -> list[str]:
        """The text or the base64 of each block."""
        result = await self.attempt(server, tool, **arguments)
        blocks = [content_of(block) for block in result.content]
        assert not result.is_error, [block[:1000] for block in blocks]
        return blocks

    async def attempt(self, server: str, tool: str, **arguments: Any) -> types.CallToolResult:
        client = self.clients.get(server) or await self.start(server)
        result = await client.call_tool(tool, arguments)
        self.read += sum(len(content_of(block)) for block in result.content)
        self.written += len(json.dumps(arguments))
        return result

    async def start(self, server: str) -> Client:
        client = Client(self.parameters(server), **self.options)
        self.clients[server] = await self.running.enter_async_context(client)
        await client.list_tools()
        return client

    def parameters(self, server: str) -> StdioServerParameters:
        command, *args = map(str, self.command(server))
        # With no node on its PATH, mcp-server-fetch does not try to install an extractor.
        # markitdown loads ONNX Runtime, which has telemetry.
        env = {"HOME": str(self.home), "PATH": "", "ORT_DISABLE_TELEMETRY": "1"}
        return StdioServerParameters(command=command, args=args, env=env, cwd=self.cwd)

    def command(self, server: str) -> list[Word]:
        fetchgate = os.environ["FETCHGATE"]
        if server == "web" and self.is_gated:
            local = self.origin.url(host="127.0.0.1")
            return [fetchgate, "tools", "--dir", self.folder, "--allow", local]
        relay = [fetchgate, "mcp", *self.flags, "--"] if self.is_gated else []
        match server:
            case "files":
                return [*relay, *reference_server("filesystem"), self.folder]
            case "markitdown":
                return [*relay, tools.program("markitdown", "markitdown-mcp")]
            case "excel":
                program = tools.program("excel", "excel-mcp-server")
                return [*relay, program, "stdio", "--allow-dir", self.folder]
            case "viewer":
                return [*relay, *reference_server("pdf", "pdfviewer"), "--stdio", self.folder]
            case "browser":
                return [*relay, *browser_server(self.home)]
            case "mail":
                (attachment,) = (self.home / "Mail").iterdir()
                return [*relay, sys.executable, EXAMPLES / "mail.py", attachment]
            case "storage":
                return [*relay, sys.executable, EXAMPLES / "storage.py", self.folder]
            case "web":
                return fetch_server()
            case _:
                workshop = Path(__file__).parent.parent / "servers/mcp_workshop.py"
                return [*relay, sys.executable, workshop, "stdio"]


def fetch_server() -> list[Word]:
    """Without its own address check, so that it can reach the test's origins."""
    program = tools.program("mcpfetch", "mcp-server-fetch")
    return [program, "--ignore-robots-txt", "--allow-private-ips"]


def browser_server(home: Path) -> list[Word]:
    """Only for a network namespace with no route out, since a browser calls its maker."""
    script = tools.folder("playwright") / "node_modules/@playwright/mcp/cli.js"
    browser = ["--headless", "--isolated", "--no-sandbox", "--executable-path", CHROMIUM]
    return ["/usr/bin/env", "-i", f"HOME={home}", tools.program("node", "node"), script, *browser]


def reference_server(name: str, pins: str = "mcp") -> list[Word]:
    package = tools.folder(pins) / f"node_modules/@modelcontextprotocol/server-{name}"
    return [tools.program("node", "node"), package / "dist/index.js"]


def content_of(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=content) | types.ImageContent(data=content):
            return content
        case types.EmbeddedResource(resource=types.BlobResourceContents(blob=content)):
            return content
    raise ValueError(f"no job expects a {block.type} block")
