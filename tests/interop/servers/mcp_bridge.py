"""Streamable HTTP in front of a stdio MCP server: `mcp_bridge.py COMMAND…`. It prints its URL.

Each session gets a process, and calls without a session share one. The bridge itself judges only
headers. Everything else is the server's answer.
"""

import asyncio
import json
import socket
import sys
import uuid
from subprocess import PIPE
from typing import Any

from aiohttp import web

type Json = dict[str, Any]
MCP = "io.modelcontextprotocol/"
STATUS = {-32601: 404, -32602: 400, -32020: 400, -32021: 400, -32022: 400}
NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}


class Server:
    def __init__(self, process: asyncio.subprocess.Process):
        assert process.stdin and process.stdout
        self.process, self.input = process, process.stdin
        self.calls: dict[object, asyncio.Queue[Json]] = {}
        self.reader = asyncio.create_task(self.route(process.stdout))

    def send(self, message: Json) -> None:
        self.input.write(json.dumps(message).encode() + b"\n")

    async def route(self, output: asyncio.StreamReader) -> None:
        async for line in output:
            message = json.loads(line)
            if "method" in message:
                # Stdio does not say which call a log or a question belongs to. Take the newest.
                meta = message.get("params", {}).get("_meta", {})
                owner = meta.get(f"{MCP}subscriptionId", next(reversed(self.calls), None))
                call = self.calls.get(owner)
            else:
                call = self.calls.pop(message.get("id"), None)
            if call:
                call.put_nowait(message)


servers: dict[str | None, Server] = {}


async def start(session: str | None) -> None:
    process = await asyncio.create_subprocess_exec(*sys.argv[1:], stdin=PIPE, stdout=PIPE)
    servers[session] = Server(process)


def headers_match(request: web.Request, message: Json) -> bool:
    method, params = message["method"], message.get("params", {})
    version = params.get("_meta", {}).get(f"{MCP}protocolVersion")
    name = params.get(NAMED_BY.get(method))
    mirrored = {"Mcp-Method": method, "Mcp-Name": name, "MCP-Protocol-Version": version}
    return all(it in (None, request.headers.get(key, "").strip()) for key, it in mirrored.items())


async def handle(request: web.Request) -> web.StreamResponse:
    session = request.headers.get("Mcp-Session-Id")
    if request.url.host != "127.0.0.1":
        raise web.HTTPForbidden
    if session and session not in servers:
        raise web.HTTPNotFound
    if session and request.method == "DELETE":
        await stop(session)
        return web.Response()
    message = await request.json()
    if message.get("method") == "initialize" and "protocolVersion" in message["params"]:
        await start(session := uuid.uuid4().hex)
    if "id" not in message or "method" not in message:
        servers[session].send(message)
        return web.Response(status=202)
    if not session and not headers_match(request, message):
        error = {"code": -32020, "message": "The headers do not match the body"}
        refusal = {"jsonrpc": "2.0", "id": message["id"], "error": error}
        return web.json_response(refusal, status=400)
    return await call(request, message, session)


async def call(request: web.Request, message: Json, session: str | None) -> web.StreamResponse:
    server, headers = servers[session], {"Mcp-Session-Id": session} if session else {}
    replies = server.calls[message["id"]] = asyncio.Queue()
    server.send(message)
    try:
        reply = await replies.get()
        if "method" not in reply:
            status = 200 if session else STATUS.get(reply.get("error", {}).get("code"), 200)
            return web.json_response(reply, status=status, headers=headers)
        stream = web.StreamResponse(headers={**headers, "Content-Type": "text/event-stream"})
        await stream.prepare(request)
        while True:
            await stream.write(f"data: {json.dumps(reply)}\n\n".encode())
            if "method" not in reply:
                return stream
            reply = await replies.get()
    finally:
        # Closing a call's stream cancels it. On stdio that takes a message.
        if server.calls.pop(message["id"], None):
            params = {"requestId": message["id"]}
            server.send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params})


async def stop(session: str | None) -> None:
    server = servers.pop(session)
    server.input.close()
    await server.process.wait()


async def application() -> web.Application:
    await start(None)
    app = web.Application()
    app.add_routes([web.post("/mcp", handle), web.delete("/mcp", handle)])
    app.on_cleanup.append(lambda _: asyncio.gather(*map(stop, list(servers))))
    return app


listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
web.run_app(application(), sock=listener, print=None, handler_cancellation=True)
