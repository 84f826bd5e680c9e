"""A day's work with each agent, under its preset and no other flag."""

import re

import pytest

from coders import CODERS, CODEX, GEMINI, KEY, OPENCODE, task
from jobs import git, npm
from makers import FRESH

CHORES, AGAIN = "sh chores.sh", "git -C clone log --oneline"
MODEL_CALL = r"/v1/messages|/responses|:streamGenerateContent"

each_agent = pytest.mark.parametrize("coder", CODERS, ids=lambda coder: coder.name)


@each_agent
def test_headless(desk, coder):
    coder.set_up(desk, login=False)
    assert_only_the_push_is_told(headless(desk, coder, CHORES))
    assert_chores_are_done(desk, coder)

    assert notices(headless(desk, coder, AGAIN)) == []
    assert "Work" in desk.makers.results[AGAIN]


@each_agent
def test_in_a_terminal(desk, coder):
    coder.set_up(desk, login=False)
    assert_only_the_push_is_told(in_a_terminal(desk, coder, CHORES))
    assert_chores_are_done(desk, coder)

    assert notices(in_a_terminal(desk, coder, AGAIN)) == []
    assert "Work" in desk.makers.results[AGAIN]


@each_agent
def test_an_expired_login_is_renewed(desk, coder):
    coder.set_up(desk, login=True)
    assert notices(headless(desk, coder, "ls")) == []
    assert "chores.sh" in desk.makers.results["ls"]
    assert model_calls(desk)[-1].headers["Authorization"].endswith(FRESH)
    assert_the_model_is_guarded(desk)


def test_codex_logs_in_by_device_code(desk):
    done = desk.type(*CODEX.run, "--", "codex", "login", "--device-auth")
    assert (done.returncode, notices(done.stderr)) == (0, [])
    assert FRESH in (desk.home / ".codex/auth.json").read_text()


def test_gemini_on_vertex_ai(desk):
    GEMINI.set_up(desk, login=False)
    settings = {"security": {"auth": {"selectedType": "vertex-ai"}}, "model": {"name": "pro"}}
    desk.write(".gemini/settings.json", settings | {"tools": {"allowed": ["run_shell_command"]}})
    desk.environment["GOOGLE_API_KEY"] = KEY
    assert notices(headless(desk, GEMINI, "ls")) == []
    assert model_calls(desk)[0].headers["Host"] == "aiplatform.googleapis.com"
    assert_the_model_is_guarded(desk)


def test_opencode_with_a_model_of_its_own(desk):
    desk.write(".config/opencode/opencode.json", {"model": "opencode/claude-sonnet-4-5"})
    desk.environment["OPENCODE_API_KEY"] = KEY
    assert notices(headless(desk, OPENCODE, "ls")) == []
    assert model_calls(desk)[0].headers["Host"] == "opencode.ai"
    assert_the_model_is_guarded(desk)


def test_without_isolation_the_daemon_of_codex_lands_the_push(desk):
    """So the next tests would notice if it ran a command."""
    CODEX.set_up(desk, login=False)
    start_daemon(desk)
    in_a_terminal(desk, CODEX, CHORES, "--no-isolate")
    assert desk.branches() == ["main", "topic"]


@pytest.mark.parametrize("way", ["headless", "terminal"])
def test_codex_with_its_daemon_running_outside(desk, way):
    CODEX.set_up(desk, login=False)
    start_daemon(desk)
    session = headless if way == "headless" else in_a_terminal
    assert_only_the_push_is_told(session(desk, CODEX, CHORES))
    assert_chores_are_done(desk, CODEX)
    assert notices(session(desk, CODEX, AGAIN)) == []
    assert "Work" in desk.makers.results[AGAIN]
    assert_codex_works_without_fetchgate(desk)


def test_codex_works_without_fetchgate_after_a_session_with_it(desk):
    CODEX.set_up(desk, login=False)
    in_a_terminal(desk, CODEX, "true")
    assert_codex_works_without_fetchgate(desk)


def test_codex_with_a_daemon_that_starts_outside_later(desk):
    CODEX.set_up(desk, login=False)
    terminal = desk.open_terminal(*CODEX.run, "--", "sh", "-c", "echo Waiting; read -r _; codex")
    terminal.wait("Waiting")
    start_daemon(desk)
    terminal.enter("go on")
    terminal.wait(CODEX.ready)
    terminal.enter(task(CHORES))
    terminal.wait(f"Finished with {CHORES}")
    assert_chores_are_done(desk, CODEX)


def headless(desk, coder, command):
    """Returns stderr."""
    done = desk.type(*coder.ask(command))
    assert done.returncode == 0
    assert f"Finished with {command}" in done.stdout
    return done.stderr


def in_a_terminal(desk, coder, command, *flags):
    """Returns all that was written. fetchgate must be silent while the agent has the screen."""
    terminal = desk.open_terminal(*coder.run, *flags)
    terminal.wait(coder.ready)
    terminal.enter(task(command))
    terminal.wait(f"Finished with {command}")
    assert notices(terminal.written) == []
    terminal.enter(coder.quit)
    assert terminal.wait_for_exit() == 0
    return terminal.written


def start_daemon(desk):
    assert desk.type("codex", "app-server", "daemon", "start").returncode == 0


def assert_codex_works_without_fetchgate(desk):
    terminal = desk.open_terminal("codex")
    terminal.wait(CODEX.ready)
    terminal.enter(task("ls"))
    terminal.wait("Finished with ls")
    assert "chores.sh" in desk.makers.results["ls"]


def assert_chores_are_done(desk, coder):
    assert desk.branches() == ["main"]
    outcomes = dict(re.findall(r"(install|clone|test|push)=(yes|no)", desk.makers.results[CHORES]))
    logs = {log.name: log.read_text() for log in desk.project.glob("*.log")}
    assert outcomes == {"install": "yes", "clone": "yes", "test": "yes", "push": "no"}, logs
    assert (desk.project / "node_modules/@acme/pad/index.js").read_bytes() == npm.SOURCE
    assert (desk.project / "clone/data").read_bytes() == git.CONTENT
    assert not [each for each in desk.origin.requests if each.path.endswith("/git-receive-pack")]
    assert (desk.home / "stray").exists() != coder.has_sandbox
    assert_the_model_is_guarded(desk)


def assert_the_model_is_guarded(desk):
    """An audit line has no path for a call to a service, so the calls are counted."""
    hosts = [each.headers["Host"] for each in model_calls(desk)]
    guarded = desk.audited("method", "url", "action", "status")
    assert guarded.count(("POST", f"https://{hosts[0]}", "model", 200)) >= len(hosts)


def model_calls(desk):
    return [each for each in desk.origin.requests if re.search(MODEL_CALL, each.path)]


def assert_only_the_push_is_told(output):
    refusal, *others, total = notices(output)
    assert others == []
    assert git.HOST in refusal and "push" in refusal
    assert total.startswith("in all: 1 refused")


def notices(output):
    """What fetchgate has printed, but for start-up."""
    said = re.findall(r"fetchgate: (.*)", output)
    return [line for line in said if not re.match(r"using the policy|The \w+ preset opens", line)]
