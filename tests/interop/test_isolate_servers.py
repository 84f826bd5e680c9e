"""Who can reach the command's own servers, and which servers on this machine it can reach."""

import socket
import sys

import pytest

from harness.gate import NO_ISOLATE, PATIENCE, finish
from harness.laptop import (
    CURL,
    USER,
    both_modes,
    both_ways,
    notices,
    probe,
    when_told,
)
from harness.network import GOOD, HOST4, HOST6, PAGE, TEXT, is_whole, raw, was_reached

OWN_PAGE = "my own page\n"
A2A = ["--a2a", "8080:8000"]
NAME = socket.gethostname()
# Nothing signals that a port has been opened outside.
PATIENT_CURL = [*CURL, "--retry", "7", "--retry-connrefused"]


def web_server(address, port):
    return [sys.executable, "-u", "-m", "http.server", "--bind", address, str(port)]


@pytest.mark.parametrize(
    "host",
    ["127.0.0.1", "localhost", "[::1]", "0.0.0.0", "app.localhost", NAME, HOST4, f"[{HOST6}]"],
    ids=lambda host: "its-name" if host == NAME else host,
)
def test_every_name_and_address_of_the_machine_leads_to_the_commands_own_server(host, laptop):
    done = laptop.isolated(*probe("own_server", host))
    assert done.stdout == OWN_PAGE
    assert "refused" not in notices(done.stderr)


@pytest.mark.parametrize(
    ("address", "port"),
    [("0.0.0.0", 3000), ("127.0.0.1", 1455), ("::1", 1455), ("127.0.0.1", 45000)],
    ids=["dev-server", "callback", "callback-ipv6", "callback-on-a-high-port"],
)
def test_a_server_is_reachable_from_this_machine_and_from_nowhere_else(address, port, laptop):
    laptop.write("index.html", OWN_PAGE)
    gate = laptop.start(*web_server(address, port))
    assert gate.stdout.readline()
    assert laptop.directly(*PATIENT_CURL, f"http://localhost:{port}/?code=1").stdout == OWN_PAGE
    for own in (HOST4, f"[{HOST6}]"):
        stranger = [*laptop.outside.enter, *CURL, f"http://{own}:{port}"]
        assert "Failed to connect" in finish(stranger, laptop.gate.environment).stderr
    gate.terminate()
    said = notices(gate.communicate(timeout=PATIENCE)[1])
    assert ("--publish 0.0.0.0:3000" in said) == (address == "0.0.0.0")


def test_a_port_that_is_taken_outside_gives_a_notice(laptop):
    laptop.listen("127.0.0.1", 3000)
    gate = laptop.start(*web_server("127.0.0.1", 3000))
    assert any("--publish OTHER_PORT:3000" in line for line in gate.stderr)


@pytest.mark.parametrize("words", [["run", *A2A], ["mcp", "--guard"]], ids=["a2a", "guard"])
def test_no_port_of_an_agent_or_an_mcp_server_is_reachable(words, laptop):
    gate = laptop.spawn(*laptop.gate.argv, *words, "--", *raw("serve", "0.0.0.0", 9000))
    assert any("pass --publish 9000" in line for line in gate.stderr)
    assert "ConnectionRefusedError" in laptop.directly(*raw("tcp", "127.0.0.1", 9000)).stderr


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::1]"])
def test_without_isolation_browse_reaches_the_commands_own_port(host, laptop):
    assert laptop.plain(*probe("own_server", host), flags=["--browse"]).stdout == OWN_PAGE


@both_modes
def test_browse_does_not_reach_another_programs_port(mode, laptop):
    other = laptop.listen("127.0.0.1", 3000)
    done = laptop.gate.run(*CURL, "http://localhost:3000", flags=[*mode, "--browse"])
    assert done.returncode != 0
    assert not was_reached(other)
    assert ("--allow http://localhost:3000" if mode else "--forward 3000") in done.stderr


@pytest.mark.parametrize(
    "words",
    [["run"], ["run", "--browse", *A2A], ["mcp", "--guard", "--browse"]],
    ids=["no-browse", "a2a", "guard"],
)
def test_without_isolation_its_own_port_is_otherwise_refused(words, laptop):
    command = [*laptop.gate.argv, *words, *NO_ISOLATE, "--", *probe("own_server", "127.0.0.1")]
    assert any("HTTP Error 403" in line for line in laptop.spawn(*command).stderr)


@both_modes
def test_the_command_may_itself_listen_on_an_allowed_port(mode, laptop):
    flags = [*mode, "--allow", "http://localhost:3000"]
    assert (
        laptop.gate.run(*probe("own_server", "localhost", "3000"), flags=flags).stdout == OWN_PAGE
    )


@both_ways
def test_an_allowed_service_may_start_after_the_command(before, laptop):
    origin = "http://localhost:11434"
    call = when_told(*before, *PATIENT_CURL, f"{origin}/bad.txt")
    gate = laptop.start(*call, flags=["--allow", origin])
    assert gate.stdout.readline()
    laptop.serve_files("127.0.0.1", 11434, tls=False)
    assert gate.communicate("\n", PATIENCE)[0] == PAGE


@both_modes
def test_another_user_gets_nothing_from_the_runs_port(mode, laptop):
    laptop.configure(
        rule=[{"hosts": ["files.test"], "action": "api", "credential": {"env": "KEY"}}]
    )
    laptop.gate.environment["KEY"] = "the-real-key"
    gate = laptop.start("sh", "-c", "echo $HTTPS_PROXY; read _", flags=mode)
    call = [*CURL, "--insecure", "--proxy", gate.stdout.readline().strip(), GOOD]
    refused = finish([*laptop.host.as_user(USER + 1), *call], laptop.gate.environment)
    assert (refused.returncode != 0, TEXT in refused.stdout) == (True, False)
    assert laptop.origin.connections == 0
    if mode:
        assert is_whole(laptop.directly(*call))
        assert "the-real-key" in str(laptop.origin.requests[0].headers)


REDIALLING = """
import socket, time
for _ in range(30):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        time.sleep(0.08)
    end = time.monotonic() + 0.08
    while time.monotonic() < end:
        with socket.socket() as client:
            client.connect_ex(address)
"""


def test_a_server_of_its_own_that_has_stopped_is_not_taken_for_this_machines(laptop):
    """For a moment, fetchgate itself still listens on that port outside."""
    done = laptop.isolated(sys.executable, "-c", REDIALLING)
    assert (done.returncode, laptop.audited("code")) == (0, [])
