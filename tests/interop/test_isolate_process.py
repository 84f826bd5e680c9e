"""As a process, `run --isolate` behaves as plain `run` does, and leaves nothing behind."""

import ctypes
import os
import select
import signal
from pathlib import Path

import pytest

from harness.gate import PATIENCE
from harness.laptop import CURL, OLD_KERNEL, probe
from harness.network import GOOD, TEXT

ISOLATE = ["--isolate"]
# conda's Python has no `os.pidfd_open`.
PIDFD_OPEN = 434


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["sh", "-c", "echo out; echo error >&2; exit 7"], 7),
        (["sh", "-c", "kill -KILL $$"], 137),
        (["no-such-command"], 1),
        (["./fetchgate.toml"], 1),
        (["sh", "-c", "id -u; id -g; pwd; umask; ulimit -n; ls /proc/self/fd"], 0),
        (["grep", "-E", "^(Sig(Blk|Ign)|Cap(Prm|Eff|Amb))", "/proc/self/status"], 0),
        (["sh", "-c", "env | cut -d= -f1 | grep -iv ^no_proxy | sort"], 0),
        (["printf", "%s|", "--socket", "--", "", "two words"], 0),
    ],
    ids=["status", "killed", "missing", "not-a-program", "user", "masks", "variables", "words"],
)
def test_the_outcome_is_that_of_plain_run(command, status, laptop):
    def outcome(done):
        errors = [line for line in done.stderr.splitlines() if OLD_KERNEL not in line]
        return done.returncode, done.stdout, errors

    expected = outcome(laptop.plain(*command))
    assert expected[0] == status
    assert outcome(laptop.isolated(*command)) == expected
    assert not any(laptop.temporary.iterdir())


@pytest.mark.parametrize("name", ["SIGHUP", "SIGINT", "SIGTERM", "SIGUSR1"])
def test_a_signal_is_passed_on(name, laptop):
    # With no terminal, whatever pytest has.
    laptop.configure("setsid", "env", "--default-signal")
    gate = laptop.start("sh", "-c", "echo; exec cat", flags=ISOLATE)
    assert gate.stdout.readline()
    gate.send_signal(signal.Signals[name])
    assert gate.wait(PATIENCE) == 128 + signal.Signals[name]


@pytest.mark.parametrize("flags", [[], ISOLATE], ids=["plain", "isolated"])
def test_ctrl_c_arrives_once_and_the_network_survives_it(flags, laptop):
    keyboard, terminal = laptop.use_terminal()
    gate = laptop.start(*probe("interrupted", *CURL, GOOD), flags=flags, stdin=terminal)
    assert gate.stdout.readline() == "in the foreground\n"
    os.write(keyboard, b"\x03")
    assert gate.communicate(timeout=PATIENCE)[0] == TEXT
    assert gate.returncode == 0


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda it: it.name)
def test_the_keeper_and_the_temporary_folder_end_with_fetchgate(ending, laptop):
    gate = laptop.start("sh", "-c", "echo $$; exec cat", flags=ISOLATE)
    command = gate.stdout.readline().strip()
    lists = Path(f"/proc/{gate.pid}/task").glob("*/children")
    (keeper,) = {pid for each in lists for pid in each.read_text().split()} - {command}
    assert any(laptop.temporary.iterdir())
    with open(ctypes.CDLL(None).syscall(PIDFD_OPEN, int(keeper), 0)) as exited:
        gate.send_signal(ending)
        assert select.select([exited], [], [], PATIENCE)[0]
    gate.wait(PATIENCE)
    assert not any(laptop.temporary.iterdir())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--isolate --a2a 8080:8000 --publish 9000:8000", "past the A2A relay"),
        ("--isolate --publish 9000:3000 --forward 3000", "--forward 3000"),
        ("--isolate --socket missing", "--socket missing"),
        ("--forward 3000", "--isolate"),
    ],
)
def test_a_usage_error_starts_nothing(flags, message, laptop):
    done = laptop.plain("echo", "started", flags=flags.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_published_port_that_is_taken_starts_nothing(laptop):
    laptop.listen("127.0.0.1", 3000)
    done = laptop.isolated("echo", "started", flags=["--publish", "3000"])
    assert (done.returncode, done.stdout) == (1, "")
    assert "127.0.0.1:3000" in done.stderr
    assert not any(laptop.temporary.iterdir())


@pytest.mark.parametrize("limit", ["max_user_namespaces", "max_net_namespaces"])
def test_with_namespaces_forbidden_nothing_starts_and_the_message_gives_the_fix(limit, laptop):
    # The limit belongs to this new user namespace, and the user could not set the machine's.
    own = ["unshare", "--user", "--map-current-user", "--keep-caps"]
    forbid = f'echo 0 > /proc/sys/user/{limit} && exec setpriv --inh-caps=-all "$@"'
    laptop.configure(*own, "sh", "-c", forbid, "-")
    done = laptop.isolated("echo", "started")
    assert (done.returncode, done.stdout) == (1, "")
    assert f"sudo sysctl user.{limit}=" in done.stderr
    assert not any(laptop.temporary.iterdir())
    assert laptop.plain("echo", "started").stdout == "started\n"
