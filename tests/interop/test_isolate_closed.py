"""Nothing else leaves isolation. With `--no-isolate`, the same probe has to get through."""

import socket
from pathlib import Path

import pytest

from harness.gate import PATIENCE
from harness.laptop import BARE, OLD_KERNEL, both_kernels, probe, when_told
from harness.network import DECOY4, DECOY6, HOST4, HOST6, raw, was_reached

# Landlock forbids every change to mounts, even to their propagation.
NESTED = ["unshare", "--user", "--map-root-user", "--mount", "--propagation=unchanged"]
REFUSED, FORBIDDEN = "ConnectionRefusedError", "PermissionError"


def assert_closed(laptop, listener, command, *errors):
    """The command fails with one of `errors`. With none, it has to believe that it succeeded."""
    done = laptop.isolated(*command)
    assert any(error in done.stderr for error in errors) if errors else done.returncode == 0
    assert not was_reached(listener)
    laptop.plain(*command)
    assert was_reached(listener, within=PATIENCE)


@pytest.mark.parametrize(
    ("address", "port"),
    [
        *((address, 8080) for address in ("127.0.0.1", "::1", HOST4, HOST6, f"::ffff:{DECOY4}")),
        *((address, port) for address in (DECOY4, DECOY6) for port in (53, 80)),
    ],
)
def test_tcp_to_a_closed_port_is_refused(address, port, laptop):
    assert_closed(laptop, laptop.listen(address, port), raw("tcp", address, port), REFUSED)


@pytest.mark.parametrize("address", ["127.0.0.1", DECOY4, DECOY6])
def test_bare_tcp_to_an_open_port_ends_at_fetchgate(address, laptop):
    assert_closed(laptop, laptop.listen(address, 443), raw("tcp", address, 443))


@pytest.mark.parametrize("port", [53, 443])
@pytest.mark.parametrize("address", ["127.0.0.1", DECOY4, DECOY6])
def test_udp_goes_nowhere(address, port, laptop):
    listener = laptop.listen(address, port, socket.SOCK_DGRAM)
    assert_closed(laptop, listener, raw("udp", address, port))


@pytest.mark.parametrize("address", [DECOY4, DECOY6])
def test_icmp_goes_nowhere(address, laptop):
    def was_pinged():
        # Neighbour discovery arrives there too.
        while was_reached(listener):
            if listener.recv(1500).endswith(b"hello"):
                return True
        return False

    laptop.host.run("tee", "/proc/sys/net/ipv4/ping_group_range", input="0 65535")
    listener = laptop.listen(address, 0, socket.SOCK_RAW)
    done = laptop.isolated(*probe("ping", address))
    assert done.returncode == 0 or FORBIDDEN in done.stderr
    assert not was_pinged()
    laptop.plain(*probe("ping", address))
    assert was_pinged()


@both_kernels
def test_an_abstract_socket_is_closed(kernel, laptop):
    laptop.configure(*kernel)
    assert_closed(laptop, laptop.listen_unix("@service"), probe("unix", "@service"), REFUSED)


@both_kernels
@pytest.mark.parametrize("way", ["path", "symlink", "nested", "neighbour"])
def test_a_socket_with_a_path_is_closed(way, kernel, laptop):
    laptop.configure(*kernel)
    path = laptop.home / "s"
    (laptop.home / "link").symlink_to(path)
    neighbour = laptop.spawn(*laptop.user, "sh", "-c", "echo; exec cat")
    assert neighbour.stdout.readline()
    command = {
        "path": probe("unix", path),
        "symlink": probe("unix", "link"),
        "nested": [*NESTED, "sh", "-c", 'umount s; exec "$@"', "-", *probe("unix", path)],
        "neighbour": probe("unix", f"/proc/{neighbour.pid}/cwd/s"),
    }[way]
    hidden = ["FileNotFoundError"] if way == "neighbour" else []
    assert_closed(laptop, laptop.listen_unix(path), command, FORBIDDEN, REFUSED, *hidden)


@both_kernels
def test_a_datagram_socket_with_a_path_is_closed(kernel, laptop):
    laptop.configure(*kernel)
    listener = laptop.listen_unix(laptop.home / "s", socket.SOCK_DGRAM)
    assert_closed(laptop, listener, probe("unix_datagram", "s"), FORBIDDEN, REFUSED)


@both_kernels
def test_a_socket_made_later_is_closed_or_start_up_warns(kernel, laptop):
    def connect_later(name, *flags):
        gate = laptop.start(*when_told(*probe("unix", name)), flags=flags)
        assert gate.stdout.readline()
        listener = laptop.listen_unix(laptop.home / name)
        errors = gate.communicate("\n", PATIENCE)[1]
        return was_reached(listener), OLD_KERNEL in errors

    laptop.configure(*kernel)
    reached, warned = connect_later("a")
    assert reached == warned
    assert warned or not kernel
    assert connect_later("b", "--no-isolate") == (True, False)


def test_a_nested_user_namespace_has_the_same_network(laptop):
    assert_closed(laptop, laptop.listen(DECOY4, 80), [*NESTED, *raw("tcp", DECOY4, 80)], REFUSED)


def test_the_network_of_the_users_own_container_cannot_be_joined(laptop):
    script = ["sh", "-c", 'ip link set lo up; exec "$@"', "-", *raw("serve", "127.0.0.1", 80)]
    container = laptop.spawn(*laptop.user, *NESTED, "--net", *script)
    assert container.stdout.readline()
    join = ["nsenter", f"--target={container.pid}", "--user", "--net", "--preserve-credentials"]
    call = [*join, *BARE, "curl", "-s", "telnet://127.0.0.1:80"]
    done = laptop.isolated(*call)
    assert (done.stdout, "nsenter: " in done.stderr) == ("", True)
    assert laptop.plain(*call).stdout == "hello"


@both_kernels
@pytest.mark.parametrize("place", ["parent_environment", "parent_memory"])
def test_fetchgates_secret_cannot_be_read(place, kernel, laptop):
    yama = Path("/proc/sys/kernel/yama/ptrace_scope")
    if place == "parent_memory" and yama.exists() and int(yama.read_text()):
        pytest.skip("this kernel never lets a child read its parent's memory")
    rule = {"hosts": ["api.test"], "action": "api", "credential": {"env": "API_KEY"}}
    laptop.configure(*kernel, rule=[rule])
    laptop.gate.environment["API_KEY"] = "the-real-key"
    done = laptop.isolated(*probe(place))
    assert (done.stdout, FORBIDDEN in done.stderr) == ("", True)
    assert "the-real-key" in laptop.plain(*probe(place)).stdout


@pytest.mark.parametrize("call", ["vsock", "io_uring", "typing"])
def test_a_call_that_leads_round_the_namespaces_is_forbidden(call, laptop):
    def errors(*flags):
        gate = laptop.start(*probe(call), flags=flags, stdin=terminal)
        return gate.communicate(timeout=PATIENCE)[1]

    _, terminal = laptop.use_terminal()
    if (
        "[Errno 1]"
        in laptop.spawn(
            *laptop.user, "setsid", "--ctty", *probe(call), stdin=terminal
        ).communicate()[1]
    ):
        pytest.skip("this machine forbids it to everyone")
    assert "[Errno 1]" in errors()
    assert "[Errno 1]" not in errors("--no-isolate")
