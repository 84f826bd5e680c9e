"""`fetchgate allow`, from another terminal, while a run's real git waits."""

import re
import subprocess

import pytest

from harness.gate import bare_environment, finish
from harness.laptop import both_modes
from servers.forge import Forge

# It runs each line that it reads, and then prints the status.
AGENT = 'while read -r line; do eval "$line" </dev/null 2>&1; echo "status $?"; done'
COMMAND = re.compile(r"fetchgate (allow \w+)")


class Session:
    def __init__(self, gate, process, environment):
        self.gate, self.process, self.environment = gate, process, environment

    def do(self, line):
        """Whether the agent's command succeeded, and what it printed."""
        print(line, file=self.process.stdin, flush=True)
        printed = ""
        while not (said := self.process.stdout.readline()).startswith("status "):
            assert said, printed
            printed += said
        return said == "status 0\n", printed

    def push(self, branch):
        return self.do(f"git -C project push origin HEAD:refs/heads/{branch}")

    def allow(self, printed, *flags):
        words = COMMAND.search(printed)[1].split()
        return finish([*self.gate.argv, *words, *flags], self.environment, input="y\n")


@pytest.fixture
def forge(origin, tmp_path_factory):
    forge = Forge(origin, tmp_path_factory.mktemp("forge"), "sha1")
    forge.seed("notes", b"first")
    return forge


@pytest.fixture
def start(fetchgate, forge, tmp_path):
    gate, environment, processes = fetchgate(), bare_environment(tmp_path), []

    def start(flags=()):
        command = [*gate.argv, "run", "--browse", *flags, "--", "sh", "-c", AGENT]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        processes.append(
            subprocess.Popen(command, env=environment, cwd=tmp_path, text=True, **pipes)
        )
        session = Session(gate, processes[-1], environment)
        assert session.do(f"test -d project || git clone {forge.url} project")[0]
        return session

    yield start
    for process in processes:
        process.communicate()


@both_modes
def test_an_approval_admits_that_branch_and_no_other(mode, start, forge):
    session = start(mode)
    has_pushed, printed = session.push("topic")
    assert not has_pushed
    assert "OPENS A WRITE" in session.allow(printed).stdout
    assert session.push("topic")[0] and not session.push("other")[0]
    assert "topic" in forge.branches() and "other" not in forge.branches()


def test_once_admits_one_push(start, forge):
    session = start()
    session.allow(session.push("topic")[1], "--once").check_returncode()
    assert session.push("topic")[0]
    pushed = forge.branches()["topic"]
    session.do("git -C project -c user.name=a -c user.email=a@a.test commit --allow-empty -m more")
    assert not session.push("topic")[0] and forge.branches()["topic"] == pushed


def test_after_always_a_new_run_needs_no_approval_and_the_file_stays_read_only(start, forge):
    session = start()
    session.allow(session.push("topic")[1], "--always").check_returncode()
    assert not session.do(f"echo '#' >> {session.gate.file}")[0]
    assert start().push("topic")[0] and "topic" in forge.branches()


@both_modes
@pytest.mark.parametrize("before", ["", "env -u FETCHGATE_URL", "setsid --wait"])
def test_the_agent_cannot_approve_itself(mode, before, start, forge):
    session = start(mode)
    words = COMMAND.search(session.push("topic")[1])[1]
    fetchgate = " ".join(map(str, session.gate.argv))
    is_allowed, printed = session.do(f"{before} {fetchgate} {words} --yes")
    assert not is_allowed and printed.startswith("fetchgate: ")
    assert not session.push("topic")[0] and "topic" not in forge.branches()
