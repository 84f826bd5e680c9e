"""`fetchgate mcp` between the real MCP SDKs and servers."""

import base64
import gzip
import hashlib
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import anyio
import httpx
import pytest
from mcp import Client, StdioServerParameters, types

from desktop.client import reference_server
from harness.gate import finish

pytestmark = pytest.mark.anyio
HERE = Path(__file__).parent
WORKSHOP = [sys.executable, HERE / "servers/mcp_workshop.py"]
OLD, NEW = "2025-11-25", "2026-07-28"
PNG = b"\x89PNG\r\n\x1a\n" + os.urandom(300_000)
DIGEST = hashlib.sha256(PNG).hexdigest()
each_era = pytest.mark.parametrize("era", [OLD, NEW])
each_transport = pytest.mark.parametrize("transport", ["stdio", "sse", "json"])
each_stream = pytest.mark.parametrize("transport", ["stdio", "sse"])


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def gate(fetchgate):
    return fetchgate()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    (folder / "a.png").write_bytes(PNG)
    return folder


@pytest.fixture
def listening(folder):
    """Starts an HTTP server, and gives the relay's arguments for it."""

    def start(command):
        pipe = subprocess.PIPE
        server = stack.enter_context(subprocess.Popen(command, stdout=pipe, text=True, cwd=folder))
        stack.callback(server.kill)
        return ["--url", server.stdout.readline().strip()]

    with ExitStack() as stack:
        yield start


@pytest.fixture
def connect(gate, folder):
    """The Python SDK's client for `fetchgate mcp words…`."""

    def client(words, env=None, **options):
        command, *args = map(str, [*gate.argv, "mcp", *words])
        server = StdioServerParameters(command=command, args=args, env=env, cwd=folder)
        return Client(server, **options)

    return client


@pytest.fixture
def workshop(connect, listening, transport, era):
    is_child = transport == "stdio"
    words = ["--", *WORKSHOP, "stdio"] if is_child else listening([*WORKSHOP, transport])
    return lambda **options: connect(words, mode="legacy" if era == OLD else "auto", **options)


@pytest.fixture(params=["stdio", "http"])
def everything(request, listening, node_script):
    if request.param == "stdio":
        return ["--", *reference_server("everything"), "stdio"]
    return listening(node_script(HERE / "servers/mcp_everything.mjs", "mcp"))


async def handle_of_picture(client):
    picture, handle, _ = (await client.call_tool("picture", {"path": "a.png"})).content
    assert base64.b64decode(picture.data) == PNG
    return handle.text


async def text(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result
    return result.content[0].text


def test_a_20_mb_attachment_goes_from_mail_to_storage_in_messages_under_2_kb(gate):
    recorder = gate.folder / "recorder"
    recorder.write_text(f'#!/bin/sh\ntee -a wire | "{os.environ["FETCHGATE"]}" "$@" | tee -a wire')
    recorder.chmod(0o755)
    example = [sys.executable, HERE / "../../examples/mcp/mail_to_storage.py"]
    done = finish(example, {**gate.environment, "FETCHGATE": str(recorder)})
    assert done.returncode == 0
    original, saved = (line.split() for line in done.stdout.splitlines()[-2:])
    assert saved == [original[0], "saved/report.pdf"]
    wire = (gate.folder / "wire").read_bytes()
    assert b"saved 20000009 bytes" in wire
    assert max(map(len, wire.splitlines())) <= 2000


@pytest.mark.parametrize("sdk", ["v1", "v2"])
def test_a_file_that_breaks_the_typescript_client_is_read(gate, node_script, sdk):
    file = gate.folder / "big.png"
    file.write_bytes(PNG + os.urandom(9_000_000))
    script = node_script(HERE / "clients/mcp_call.mjs", "mcp")
    call = [*script, sdk, "read_media_file", json.dumps({"path": str(file)})]
    server = [*reference_server("filesystem"), gate.folder]
    assert "Connection closed" in finish([*call, *server], gate.environment).stderr

    result = json.loads(finish([*call, *gate.argv, "mcp", "--", *server], gate.environment).stdout)
    handle = result["content"][0]["text"]
    assert result["structuredContent"]["content"][0]["data"] == handle
    assert gate.cli("get", handle, "-o", "copy.png").returncode == 0
    assert (gate.folder / "copy.png").read_bytes() == file.read_bytes()


async def test_the_python_client_accepts_structured_content_with_a_handle(connect, folder):
    async with connect(["--", *reference_server("filesystem"), folder]) as client:
        (tool,) = (it for it in (await client.list_tools()).tools if it.name == "read_media_file")
        result = await client.call_tool(tool.name, {"path": str(folder / "a.png")})
    assert tool.output_schema
    assert result.structured_content["content"][0]["data"] == result.content[1].text


@each_era
@each_transport
async def test_files_become_handles_and_handles_files(workshop, era):
    async with workshop() as client:
        assert client.protocol_version == era
        blob = (await client.read_resource("files://a.png")).contents[0].blob
        for handle in (await handle_of_picture(client), blob):
            assert len(handle) == 40
            assert await text(client, "digest", content=handle) == DIGEST
        refused = await client.call_tool("digest", {"content": blob[:-1]})
        assert refused.is_error and "was not called" in refused.content[0].text


@each_era
@each_transport
async def test_calls_overtake_one_another_and_can_be_cancelled(workshop):
    answers = []

    async def wait(event):
        answers.append(await text(client, "wait", event=event))

    async with workshop() as client, anyio.create_task_group() as calls:
        calls.start_soon(wait, "first")
        async with anyio.create_task_group() as doomed:
            doomed.start_soon(wait, "never")
            await text(client, "wait", event="waiting for never")
            doomed.cancel_scope.cancel()
        await wait("stopped waiting for never")
        await text(client, "fire", event="first")
    assert answers == ["stopped waiting for never", "first"]


@each_era
@each_stream
async def test_progress_and_the_servers_question_arrive_in_mid_call(workshop):
    steps, counted = [], anyio.Event()

    async def note(progress, total, message):
        steps.append(progress)
        if len(steps) == 3:
            counted.set()

    async def answer(context, question):
        return types.ElicitResult(action="accept", content={"name": "b.png"})

    async with workshop(elicitation_callback=answer) as client, anyio.create_task_group() as calls:
        calls.start_soon(lambda: client.call_tool("count", progress_callback=note))
        await counted.wait()
        await text(client, "fire", event="counted")
        handle = await handle_of_picture(client)
        assert await text(client, "save", content=handle) == f"b.png {DIGEST}"
    assert steps == [1, 2, 3]


@pytest.mark.parametrize("era", [NEW])
@each_stream
async def test_a_subscription_delivers_notifications(workshop):
    async with workshop() as client, client.listen(tools_list_changed=True) as changes:
        await client.call_tool("change_tools")
        assert type(await anext(changes)).__name__ == "ToolsListChanged"


@pytest.mark.parametrize(("era", "transport"), [(NEW, "sse")])
@pytest.mark.parametrize("has_listed", [True, False])
async def test_marked_arguments_are_mirrored_in_headers(workshop, has_listed):
    async with workshop() as client:
        if has_listed:
            await client.list_tools()
        for region, header in [("west", "west"), ("Zürich", "=?base64?WsO8cmljaA==?=")]:
            result = await client.call_tool("locate", {"region": region, "floor": 3})
            assert result.structured_content == {"result": [header, "3"]}


async def test_a_handle_becomes_a_data_url_for_a_tool_that_takes_a_url(connect, gate, everything):
    handle = json.loads(gate.cli("put", HERE / "pytest.ini").stdout)["handle"]
    async with connect(everything) as client:
        await client.list_tools()
        for data in (handle, f"data:text/plain;base64,{handle}"):
            packed = await text(client, "gzip-file-as-resource", data=data, outputType="resource")
            assert gate.cli("get", packed, "-o", "packed.gz").returncode == 0
            unpacked = gzip.decompress((gate.folder / "packed.gz").read_bytes())
            assert unpacked == (HERE / "pytest.ini").read_bytes()


async def test_sampling_and_unprompted_logs_reach_the_client(connect, everything):
    logged = anyio.Event()

    async def log(message):
        logged.set()

    async def sample(context, request):
        content = types.TextContent(type="text", text="a sampled answer")
        return types.CreateMessageResult(role="assistant", content=content, model="none")

    async with connect(everything, sampling_callback=sample, logging_callback=log) as client:
        assert "a sampled answer" in await text(client, "trigger-sampling-request", prompt="hi")
        await text(client, "toggle-simulated-logging")
        await logged.wait()


async def test_a_file_from_an_a2a_part_goes_to_a_tool_of_the_same_client(fetchgate, connect):
    tokens = {name: name * 8 for name in ("alice", "carol")}
    daemon = fetchgate(client=[{"name": name, "token": {"env": name}} for name in tokens])
    daemon.environment |= tokens
    url, part = daemon.serve().url, {"raw": base64.b64encode(PNG).decode(), "filename": "a.png"}
    headers = {"Fetchgate-Api": "1", "Authorization": f"Bearer {tokens['alice']}"}
    answer = httpx.post(f"{url}/v1/ingest", json=part, headers=headers, trust_env=False)
    arguments = {"content": answer.json()["files"][0]["handle"]}

    for flags, env, expected in [
        (["--daemon", url], {"FETCHGATE_TOKEN": tokens["alice"]}, DIGEST),
        ([], {"FETCHGATE_URL": url, "FETCHGATE_TOKEN": tokens["alice"]}, DIGEST),
        (["--daemon", url], {"FETCHGATE_TOKEN": tokens["carol"]}, "unknown or has expired"),
        (["--daemon", url], {}, "was not called"),
    ]:
        async with connect([*flags, "--", *WORKSHOP, "stdio"], env) as client:
            assert expected in (await client.call_tool("digest", arguments)).content[0].text


def test_stderr_and_a_clean_exit_are_the_servers_own(gate):
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    done = gate.cli("mcp", "--", *WORKSHOP, "stdio", input=json.dumps(ping) + "\n")
    assert (done.returncode, json.loads(done.stdout)["id"]) == (0, 1)
    assert "workshop is open" in done.stderr and "keeping files in the store" in done.stderr


async def test_no_server_is_left_when_the_client_closes(connect, gate):
    # With its log timer running, this server ignores the end of its input.
    launcher = ["sh", "-c", 'exec 3<&0; "$@" <&3 & echo $! >"$0"; wait', gate.folder / "pid"]
    async with connect(["--", *launcher, *reference_server("everything"), "stdio"]) as client:
        await text(client, "toggle-simulated-logging")
        pid = (gate.folder / "pid").read_text().strip()
        assert is_running(pid)
    with anyio.fail_after(60):
        while is_running(pid):
            await anyio.sleep(0.05)


def is_running(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False
