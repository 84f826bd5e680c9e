"""docs/walkthrough-mcp.md, and the README's command for an MCP server."""

import json
import os
import re
from contextlib import AsyncExitStack

import pytest
from mcp import Client, StdioServerParameters, types

from agents.files import pdf
from desktop.client import content_of
from harness import tools
from harness.gate import finish
from harness.walkthrough import Page

pytestmark = pytest.mark.anyio
REPORT = pdf(1_000_000)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def read(stage):
    """Reads a page. npx finds the pinned server in the working folder, and asks no registry."""

    def read(name):
        gate = stage.gate()
        (gate.folder / "Documents").mkdir()
        (gate.folder / "node_modules").symlink_to(tools.folder("mcp") / "node_modules")
        page = Page(name, gate, stage.origin, stage.inside, {"/home/me": str(gate.folder)})
        node = tools.program("node", "node").parent
        page.environment["PATH"] = f"{node}{os.pathsep}{page.environment['PATH']}"
        page.environment |= {"npm_config_offline": "true", "npm_config_update_notifier": "false"}
        return page

    return read


def client(page, command, args):
    place = {"env": page.environment, "cwd": page.folder}

    async def roots(_):
        return types.ListRootsResult(roots=[types.Root(uri=(page.folder / "Documents").as_uri())])

    server = StdioServerParameters(command=command, args=args, **place)
    return Client(server, list_roots_callback=roots, mode="legacy")


def handle_in(result):
    """The whole result is a few lines, though the file is a megabyte."""
    assert not result.is_error and len(result.model_dump_json()) < 1000
    handle = content_of(result.content[0])
    assert re.fullmatch(r"Zmls\w{36}", handle)
    return handle


async def test_a_file_is_downloaded_saved_and_read_by_its_handle(read, stage):
    page = read("docs/walkthrough-mcp.md")
    stage.origin.file("/report.pdf", REPORT, "application/pdf")
    (page.folder / "mcp.json").write_text(page.block("json", "mcpServers"))
    finish(page.command("fetchgate wrap"), page.environment)
    entries = json.loads((page.folder / "mcp.json").read_text())["mcpServers"]

    async with AsyncExitStack() as running:
        servers = {
            name: await running.enter_async_context(client(page, **entry))
            for name, entry in entries.items()
        }

        async def call(line):
            server, tool, arguments = line.split(" ", 2)
            return await servers[server.removesuffix(":")].call_tool(tool, json.loads(arguments))

        fetch, move = page.block("text", "move_file").splitlines()
        await call(move.replace("Zmls…", handle_in(await call(fetch))))
        assert (page.folder / "Documents/report.pdf").read_bytes() == REPORT

        page.environment["HANDLE"] = handle_in(await call(page.block("text", "read_media_file")))
        refused = await call(page.block("text", "/admin"))

    assert refused.is_error and content_of(refused.content[0]).startswith("address_blocked")
    assert stage.inside.connections == 0
    finish(page.command("fetchgate get"), page.environment)
    assert (page.folder / "copy.pdf").read_bytes() == REPORT
    assert page.untested() == []


async def test_the_readmes_command_gives_a_handle_for_a_file(read):
    page = read("README.md")
    file = page.folder / "Documents/report.pdf"
    file.write_bytes(REPORT)
    words = ["-y", "@modelcontextprotocol/server-filesystem", str(file.parent)]
    configuration = page.folder / "mcp.json"
    configuration.write_text(
        json.dumps({"mcpServers": {"files": {"command": "npx", "args": words}}})
    )
    finish(page.command("fetchgate wrap"), page.environment)
    entry = json.loads(configuration.read_text())["mcpServers"]["files"]
    async with client(page, **entry) as server:
        handle = handle_in(await server.call_tool("read_media_file", {"path": str(file)}))
    finish(["fetchgate", "get", handle, "-o", "copy.pdf"], page.environment)
    assert (page.folder / "copy.pdf").read_bytes() == REPORT
