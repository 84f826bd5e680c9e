"""As a process, `run` behaves as it does with `--no-isolate`, and leaves nothing behind."""

import ctypes
import os
import re
import select
import signal
import time
from pathlib import Path

import pytest

from harness.gate import NO_ISOLATE, PATIENCE
from harness.laptop import CURL, OLD_KERNEL, both_modes, notices, probe
from harness.network import BAD, GOOD, TEXT
from harness.terminal import Terminal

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
    gate = laptop.start("sh", "-c", "echo; exec cat")
    assert gate.stdout.readline()
    gate.send_signal(signal.Signals[name])
    assert gate.wait(PATIENCE) == 128 + signal.Signals[name]


@both_modes
def test_ctrl_c_arrives_once_and_the_network_survives_it(mode, laptop):
    keyboard, terminal = laptop.use_terminal()
    gate = laptop.start(*probe("interrupted", *CURL, GOOD), flags=mode, stdin=terminal)
    assert gate.stdout.readline() == "in the foreground\n"
    os.write(keyboard, b"\x03")
    assert gate.communicate(timeout=PATIENCE)[0] == TEXT
    assert gate.returncode == 0


def descendants(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for each in lists for child in each.read_text().split()]
    return children + [each for child in children for each in descendants(child)]


# It starts a daemon, which has a session of its own, no parent, and no ear for TERM or HUP.
WITH_A_DAEMON = """
    setsid --fork sh -c 'trap "" TERM HUP; echo $$; exec sleep 600'
    read _
"""


@pytest.mark.parametrize("nested", [[], ["--nested"]], ids=["default", "nested"])
@pytest.mark.parametrize("ending", ["exit", "SIGTERM", "SIGKILL"])
def test_every_process_and_the_temporary_folder_end_with_the_run(ending, nested, laptop):
    gate = laptop.start("sh", "-c", WITH_A_DAEMON, flags=nested)
    assert gate.stdout.readline()
    pids = descendants(gate.pid)
    assert any(b"sleep" in Path(f"/proc/{pid}/cmdline").read_bytes() for pid in pids[1:])
    assert any(laptop.temporary.iterdir())
    # One that only started the daemon may have ended by now.
    opened = (ctypes.CDLL(None).syscall(PIDFD_OPEN, pid, 0) for pid in pids)
    exits = [laptop.stack.enter_context(open(it)) for it in opened if it >= 0]  # noqa: SIM115
    if ending == "exit":
        gate.stdin.close()
    else:
        gate.send_signal(signal.Signals[ending])
    for exited in exits:
        assert select.select([exited], [], [], PATIENCE)[0]
    gate.wait(PATIENCE)
    assert not any(laptop.temporary.iterdir())


def test_without_isolation_a_process_that_outlives_the_run_is_named(laptop):
    gate = laptop.start("sh", "-c", WITH_A_DAEMON, flags=NO_ISOLATE)
    daemon = int(gate.stdout.readline())
    gate.stdin.close()
    gate.wait(PATIENCE)
    os.kill(daemon, signal.SIGKILL)
    assert re.search(rf"still running.*\b{daemon}\b", notices(gate.stderr.read()))


def test_two_runs_do_not_share_the_files_that_programs_name_by_process_id(laptop):
    """Java locks one in /tmp, and warns on stdout if another has it."""
    ids = {laptop.isolated("sh", "-c", "echo $$").stdout for _ in range(6)}
    # Two may be equal by chance.
    assert len(ids) > 4


def test_ps_shows_the_commands_own_processes(laptop):
    assert laptop.isolated("sh", "-c", "cat /proc/$$/comm; true").stdout == "sh\n"


@pytest.mark.parametrize(
    ("stopper", "mode"),
    [("ctrl-z", []), ("ctrl-z", NO_ISOLATE), ("itself", [])],
    ids=["isolated", "plain", "stops-itself"],
)
def test_a_shell_stops_the_run_and_resumes_it(stopper, mode, laptop):
    screen = Terminal(laptop)
    stop = "kill -TSTP $$" if stopper == "itself" else ""
    laptop.write(
        "job", f"echo started\n{stop}\nread word; echo got $word; curl -sS {GOOD} | wc -c; exit 7"
    )
    shell = screen.start("env", "PS1=prompt>", "bash", "--norc", "--noediting", "-i")
    screen.until("prompt>")
    screen.type(f"$FETCHGATE run {' '.join(mode)} -- sh job\n")
    screen.until("started")
    if stopper == "ctrl-z":
        screen.type("\x1a")
    screen.until("Stopped")
    screen.until("prompt>")
    # The shell waits only for its own child, and until the job has stopped, that could take a key.
    states = [Path(f"/proc/{pid}/stat") for pid in descendants(shell.pid)]
    deadline = time.monotonic() + PATIENCE
    while not any("(sh) T" in state.read_text() for state in states):
        assert time.monotonic() < deadline
    screen.type("echo $((6 * 7))\n")
    screen.until("42")
    screen.type("fg\n")
    screen.until("sh job")
    screen.type("on\n")
    shown = screen.until("prompt>")
    assert shown.split()[-4:-1] == ["got", "on", str(len(TEXT))]
    screen.type("echo status $?.\n")
    screen.until("status 7.")


@both_modes
def test_a_notice_waits_while_the_terminal_is_in_raw_mode(mode, laptop):
    screen = Terminal(laptop)
    screen.start(
        os.environ["FETCHGATE"], "run", *mode, "--", *probe("full_screen", "curl", "-s", BAD)
    )
    shown = screen.until("press a key")
    screen.type("k")
    assert "type_not_allowed" not in shown + screen.until("leaving")
    # The command is still running.
    screen.until("type_not_allowed")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--a2a 8080:8000 --publish 9000:8000", "past the A2A relay"),
        ("--publish 9000:3000 --forward 3000", "--forward 3000"),
        ("--socket missing", "missing: No such file"),
        ("--no-isolate --forward 3000", "--no-isolate"),
    ],
)
def test_a_usage_error_starts_nothing(flags, message, laptop):
    done = laptop.isolated("echo", "started", flags=flags.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_published_port_that_is_taken_starts_nothing(laptop):
    laptop.listen("127.0.0.1", 3000)
    done = laptop.isolated("echo", "started", flags=["--publish", "3000"])
    assert (done.returncode, done.stdout) == (1, "")
    assert "127.0.0.1:3000" in done.stderr
    assert not any(laptop.temporary.iterdir())


@pytest.mark.parametrize("limit", ["max_user_namespaces", "max_net_namespaces"])
def test_with_namespaces_forbidden_one_line_says_so_and_isolate_makes_it_an_error(limit, laptop):
    # The limit belongs to this new user namespace, and the user could not set the machine's.
    own = ["unshare", "--user", "--map-current-user", "--keep-caps"]
    forbid = f'echo 0 > /proc/sys/user/{limit} && exec setpriv --inh-caps=-all "$@"'
    laptop.configure(*own, "sh", "-c", forbid, "-")
    done = laptop.isolated(*CURL, GOOD)
    assert (done.returncode, done.stdout) == (0, TEXT)
    (warning,) = [line for line in done.stderr.splitlines() if "fetchgate: using" not in line]
    assert f"sudo sysctl user.{limit}=" in warning
    assert laptop.audited("code") == [(None,)]

    done = laptop.isolated("echo", "started", flags=["--isolate"])
    assert (done.returncode, done.stdout) == (1, "")
    assert f"sudo sysctl user.{limit}=" in done.stderr
    assert not any(laptop.temporary.iterdir())
    done = laptop.plain("echo", "started")
    assert (done.stdout, "sysctl" in done.stderr) == ("started\n", False)

    laptop.configure(*own, "sh", "-c", forbid, "-", run={"isolate": True})
    assert laptop.isolated("echo", "started").stdout == ""


def test_roots_privileges_are_named_after_a_failure_but_not_after_a_stop(laptop):
    laptop.user = laptop.host.enter
    laptop.configure(state_dir="root-state", log={"file": "/dev/null"})
    laptop.gate.environment.pop("TMPDIR")
    change = ["chown", "1001", laptop.write("file", "")]
    refused = laptop.isolated(*change)
    assert refused.returncode != 0
    assert "--no-isolate" in notices(refused.stderr)
    assert laptop.plain(*change).returncode == 0

    gate = laptop.start("sh", "-c", "echo; exec sleep 600")
    assert gate.stdout.readline()
    gate.terminate()
    assert notices(gate.communicate(timeout=PATIENCE)[1]) == ""
