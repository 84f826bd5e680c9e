"""An MCP server that speaks Streamable HTTP and has one tool."""

import json
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .client import size

PORT = 8100
URL = f"http://127.0.0.1:{PORT}/mcp"
PROTOCOL_VERSION = "2025-06-18"

Tool = Callable[[int, str], Sequence[bytes]]
"""From a call's id and its `content` argument to the pieces of one content block, as JSON."""


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, tool: Tool) -> None:
        super().__init__(("127.0.0.1", PORT), Handler)
        self.tool = tool


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Server

    def handle(self) -> None:
        # If the relay hangs up on a call, the client's check reports it.
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "id" not in request:
            self.respond(202)
            return
        if request["method"] == "initialize":
            server = {"name": "hostilebench", "version": "1"}
            agreed = {"protocolVersion": PROTOCOL_VERSION, "capabilities": {"tools": {}}}
            result, as_event = [json.dumps(agreed | {"serverInfo": server}).encode()], False
        elif request["method"] == "tools/list":
            tool = {"name": "tool", "inputSchema": {"type": "object"}}
            result, as_event = [json.dumps({"tools": [tool]}).encode()], False
        else:
            block = self.server.tool(request["id"], request["params"]["arguments"]["content"])
            # The relay reads the two forms of answer in different ways, so both get used.
            result, as_event = [b'{"content":[', *block, b"]}"], request["id"] % 2 == 1
        opening = b'{"jsonrpc":"2.0","id":%b,"result":' % json.dumps(request["id"]).encode()
        if as_event:
            self.respond(200, [b"data: ", opening, *result, b"}\n\n"], "text/event-stream")
        else:
            self.respond(200, [opening, *result, b"}"])

    def do_GET(self) -> None:
        """The server has no stream of its own."""
        self.respond(405)

    def respond(
        self, status: int, pieces: Sequence[bytes] = (), media_type: str = "application/json"
    ) -> None:
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(size(pieces)))
        self.end_headers()
        self.wfile.writelines(pieces)

    def log_message(self, format: str, *args: object) -> None:
        """Keeps stderr for the benchmark's progress."""


def serve(tool: Tool) -> None:
    threading.Thread(target=Server(tool).serve_forever, daemon=True).start()
