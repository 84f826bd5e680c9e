"""What still works under isolation, and the ways in and out that flags open."""

import hashlib
import json
import socket
import struct
import subprocess

import pytest
from mcp import Client, StdioServerParameters

from agents.stage import AGENT_ENVIRONMENT, script
from desktop.client import fetch_server
from harness.gate import NO_ISOLATE, PATIENCE, finish
from harness.laptop import BARE, CURL, both_kernels, both_ways, probe
from harness.network import BAD, GOOD, HOST4, ORIGIN4, PAGE, TEXT, is_whole, raw, was_reached

REFUSED = "ConnectionRefusedError"


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_multiprocessing_works(method, laptop):
    # The path of a socket may not be long.
    del laptop.gate.environment["TMPDIR"]
    assert laptop.isolated(*probe("workers", method)).stdout == "[1, 2]\n"


def test_files_can_be_moved_and_linked_between_folders(laptop):
    assert laptop.isolated(*probe("move")).returncode == 0
    assert (laptop.home / "c/file").read_text() == "moved"


def test_the_api_is_reachable(laptop):
    call = 'curl -sS -H "Fetchgate-Api: 1" --json "$0" "$FETCHGATE_URL/v1/fetch"'
    assert is_whole(laptop.isolated("sh", "-c", call, json.dumps({"url": GOOD})))


@both_ways
@pytest.mark.parametrize(
    ("host", "address"),
    [
        ("localhost", "127.0.0.1"),
        ("127.0.0.1", "127.0.0.1"),
        ("[::1]", "::1"),
        ("api.test", ORIGIN4),
    ],
)
def test_allow_opens_one_service(host, address, before, laptop):
    service, origin = laptop.serve_files(address, 11434, tls=False), f"http://{host}:11434"
    post = [*before, *CURL, "--data", "prompt", f"{origin}/bad.txt"]
    assert laptop.isolated(*post).returncode != 0
    assert laptop.isolated(*post, flags=["--allow", origin]).stdout == PAGE
    assert [request.body for request in service.requests] == [b"prompt"]


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_forward_opens_one_port_of_the_hosts_loopback_unchecked(address, laptop):
    laptop.serve_files(address, 5432, tls=False)
    flags, other = ["--forward", "5432"], laptop.listen(address, 5433)
    assert laptop.isolated(*CURL, "http://localhost:5432/bad.txt", flags=flags).stdout == PAGE
    assert REFUSED in laptop.isolated(*raw("tcp", address, 5433), flags=flags).stderr
    assert not was_reached(other)
    laptop.plain(*raw("tcp", address, 5433))
    assert was_reached(other, within=PATIENCE)


@pytest.mark.parametrize("flags", [NO_ISOLATE, ["--forward", "5432"]], ids=["plain", "forward"])
def test_a_server_that_breaks_off_does_not_seem_to_have_finished(flags, laptop):
    listener = laptop.listen("127.0.0.1", 5432)
    gate = laptop.start(*raw("converse", "127.0.0.1", 5432), flags=flags, stdin=subprocess.DEVNULL)
    with listener.accept()[0] as accepted:
        assert accepted.recv(5) == b"hello"
        accepted.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("2i", 1, 0))
    assert "ConnectionResetError" in gate.communicate(timeout=PATIENCE)[1]


@pytest.mark.parametrize(
    ("published", "inner", "called", "is_public"),
    [
        ("3000", "127.0.0.1", 3000, False),
        ("8080:3000", "::1", 8080, False),
        ("0.0.0.0:8080:3000", "127.0.0.1", 8080, True),
    ],
)
def test_publish_lets_a_connection_in(published, inner, called, is_public, laptop):
    gate = laptop.start(*raw("serve", inner, 3000), flags=["--publish", published])
    assert gate.stdout.readline()
    peer = [*laptop.outside.enter, "curl", "-s", f"telnet://{HOST4}:{called}"]
    assert finish(peer, laptop.gate.environment).stdout == ("hello" if is_public else "")
    if not is_public:
        assert laptop.directly("curl", "-s", f"telnet://127.0.0.1:{called}").stdout == "hello"


@both_kernels
@pytest.mark.parametrize("named", ["open/s", "open"])
def test_socket_opens_only_what_it_names(named, kernel, laptop):
    laptop.configure(*kernel)
    (laptop.home / "open").mkdir()
    opened, other = (laptop.listen_unix(laptop.home / path) for path in ("open/s", "s"))
    for path in ("open/s", "s"):
        laptop.isolated(*probe("unix", path), flags=["--socket", named])
    assert (was_reached(opened), was_reached(other)) == (True, False)
    laptop.plain(*probe("unix", "s"))
    assert was_reached(other)


def send(laptop, *parts):
    message = {"messageId": "m-1", "role": "ROLE_USER", "parts": parts}
    call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
    curl = [*CURL, "-H", "A2A-Version: 1.0", "--json", json.dumps(call)]
    return laptop.directly(*curl, "http://127.0.0.1:8080/rpc").stdout


def test_the_a2a_relay_is_the_only_way_to_the_agent(laptop):
    laptop.gate.environment |= AGENT_ENVIRONMENT
    agent = [*script("scripted_agent.py", "tests"), "8000"]
    gate = laptop.start(*agent, flags=["--a2a", "8080:8000"])
    assert any("Uvicorn running" in line for line in gate.stderr)
    digest = hashlib.sha256(TEXT.encode()).hexdigest()
    assert digest in send(laptop, {"text": "digest"}, {"url": GOOD})
    assert "type_not_allowed" in send(laptop, {"text": "digest"}, {"url": BAD})
    assert REFUSED in laptop.directly(*raw("tcp", "127.0.0.1", 8000)).stderr


def test_without_isolation_the_agents_port_is_open(laptop):
    gate = laptop.start(*raw("serve", "127.0.0.1", 8000), flags=[*NO_ISOLATE, "--a2a", "8080:8000"])
    assert gate.stdout.readline()
    assert laptop.directly(*raw("tcp", "127.0.0.1", 8000)).stdout == "connected\n"


def test_an_agent_that_is_down_gives_the_hint_though_the_host_has_that_port(laptop):
    impostor = laptop.listen("127.0.0.1", 8000)
    gate = laptop.start("sh", "-c", "echo; read _", flags=["--a2a", "8080:8000"])
    assert gate.stdout.readline()
    answer = send(laptop, {"text": "hello"})
    assert "Cannot connect" in answer + gate.communicate("\n", PATIENCE)[1]
    assert not was_reached(impostor)


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("is_isolated", [True, False])
async def test_an_mcp_server_that_ignores_the_proxy_is_checked(is_isolated, laptop):
    laptop.serve_files(ORIGIN4, 80, tls=False)
    laptop.configure(policy={"allow_http": True})
    guard = [*laptop.gate.argv, "mcp", "--guard", *([] if is_isolated else NO_ISOLATE), "--"]
    command, *args = map(str, [*guard, *BARE, *fetch_server()])
    server = StdioServerParameters(command=command, args=args, env=laptop.gate.environment)
    async with Client(server) as client:
        good, bad = [
            await client.call_tool("fetch", {"url": f"http://files.test/{name}.txt", "raw": True})
            for name in ("good", "bad")
        ]
    assert "a good file" in good.content[0].text
    assert (bad.is_error, PAGE in bad.content[0].text) == (is_isolated, not is_isolated)
