"""The jobs of a desktop client, through the relay and `fetchgate tools`."""

import json
import socket
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from desktop.__main__ import perform
from desktop.client import fetch_server
from desktop.jobs import JOBS, large_json, long_page, notebook, screenshot
from harness.gate import finish
from harness.origin import Origin, serving

pytestmark = pytest.mark.anyio
# What the model has to see.
SHOWN = {long_page: 35_000, screenshot: 133_400}
# With no flag these texts pass whole, and the model writes them back.
WHOLE = {notebook, large_json}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize(("job", "flags"), JOBS)
async def test_a_job_is_done_and_costs_the_model_a_few_lines_or_what_it_did_before(job, flags):
    desktop = await perform(job, flags, is_gated=True)
    if job in WHOLE and not flags:
        assert desktop.read == (await perform(job, flags, is_gated=False)).read
        return
    assert desktop.read < SHOWN.get(job, 0) + 2000
    assert desktop.written < 1000


@pytest.mark.parametrize("sdk", ["v1", "v2"])
def test_the_typescript_clients_use_the_tools(fetchgate, origin, node_script, sdk):
    gate, url = fetchgate(), origin.file("/", b"<html><h1>News</h1>", "text/html")
    script = node_script(Path(__file__).parent / "clients/mcp_call.mjs", "mcp")
    call = [*script, sdk, "fetch", json.dumps({"url": url}), *gate.argv, "tools"]
    assert json.loads(finish(call, gate.environment).stdout)["content"][0]["text"].endswith(
        "# News"
    )


@pytest.mark.parametrize("is_guarded", [False, True])
async def test_a_fetching_server_reaches_the_inside_only_without_guard(
    fetchgate, origin, is_guarded
):
    with serving(Origin(None, socket.create_server(("127.0.0.2", 0)))) as inside:
        gate = fetchgate(policy={"allow_http": True, "ports": [origin.port, inside.port]})
        inside.file("/", b"secret", "text/plain")
        server = fetch_server()
        command, *args = map(str, [*gate.argv, "mcp", *["--guard"][:is_guarded], "--", *server])
        async with Client(StdioServerParameters(command=command, args=args)) as client:
            result = await client.call_tool("fetch", {"url": inside.url("/", "127.0.0.2")})
            assert (result.is_error, inside.connections) == (is_guarded, int(not is_guarded))
            if is_guarded:
                result = await client.call_tool("fetch", {"url": origin.file("/", b"news")})
                assert "news" in result.content[0].text
