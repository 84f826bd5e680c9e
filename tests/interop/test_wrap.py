"""`fetchgate wrap`, a real client's session through the entries that it writes, and `--undo`."""

import base64
import json
import os
import re
import tomllib

import pytest
from mcp import Client, StdioServerParameters

from agents.files import PNG, pdf
from desktop.client import content_of, reference_server
from harness.gate import bare_environment, finish

pytestmark = pytest.mark.anyio
REPORT = pdf(1_000_000)

# `node` is found only through the entry's own `env`.
CURSOR = """{
\t"mcpServers": {
\t\t"files": {"command": "node", "args": ARGS, "env": {"PATH": FOLDER}}
\t}
}"""
CODEX = """# Mine.
[mcp_servers.files]
command = 'node'  # the pinned one
args = ARGS

[mcp_servers.files.env]
PATH = FOLDER
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize(
    ("name", "template", "read_servers"),
    [
        ("mcp.json", CURSOR, lambda text: json.loads(text)["mcpServers"]),
        ("config.toml", CODEX, lambda text: tomllib.loads(text)["mcp_servers"]),
    ],
    ids=["json", "toml"],
)
async def test_wrapped_entries_serve_a_session_and_undo_restores_the_bytes(
    tmp_path, name, template, read_servers
):
    documents, config = tmp_path / "Documents", tmp_path / name
    documents.mkdir()
    (documents / "report.pdf").write_bytes(REPORT)
    (documents / "dot.png").write_bytes(PNG)
    node, server = map(str, reference_server("filesystem"))
    original = template.replace("ARGS", json.dumps([server, str(documents)]))
    config.write_text(original.replace("FOLDER", json.dumps(os.path.dirname(node))))
    before = config.read_bytes()

    def fetchgate(*words):
        command = [os.environ["FETCHGATE"], "--state-dir", "state", *words]
        assert finish(command, bare_environment(tmp_path)).returncode == 0

    def client(entry):
        env = {"HOME": str(tmp_path), "PATH": ""} | entry.get("env", {})
        return Client(StdioServerParameters(**entry | {"env": env, "cwd": documents}))

    async def handle_of(files, file):
        result = await files.call_tool("read_media_file", {"path": str(documents / file)})
        [handle] = set(re.findall(r"Zmls\w{36}", result.model_dump_json()))
        assert not result.is_error and len(result.model_dump_json()) < 2000
        return handle

    fetchgate("wrap", name)
    entries = read_servers(config.read_text())
    async with client(entries["files"]) as files, client(entries["fetchgate"]) as tools:
        report, picture = await handle_of(files, "report.pdf"), await handle_of(files, "dot.png")
        shown = await tools.call_tool("read_handle", {"handle": picture})
    assert base64.b64encode(PNG).decode() in map(content_of, shown.content)
    fetchgate("get", report, "-o", "copy.pdf")
    assert (tmp_path / "copy.pdf").read_bytes() == REPORT

    fetchgate("wrap", "--undo", name)
    assert config.read_bytes() == before
