"""The unit's commands, run as systemd would run them. systemd itself is not started."""

import os
import re
import shlex
import socket

import pytest

from checkout import DEPLOY
from harness.gate import PATIENCE, finish

UNIT = (DEPLOY / "systemd/fetchgate.service").read_text()
SECRET = {"AGENT_TOKEN": "t" * 32}


@pytest.fixture
def notifications(tmp_path_factory):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(tmp_path_factory.mktemp("systemd") / "notify"))
        listener.settimeout(PATIENCE)
        yield listener


def start(fetchgate, notifications, variables):
    gate = fetchgate()
    gate.environment |= variables | {"NOTIFY_SOCKET": notifications.getsockname()}
    gate.serve()
    assert received(notifications) == {"READY": "1"}
    return gate


def received(notifications):
    return dict(line.split("=", 1) for line in notifications.recv(4096).decode().splitlines())


def add_a_client_and_reload(gate):
    """The exit statuses of ExecReload, which gets the environment file as it is now."""
    with gate.file.open("a") as file:
        file.write('[[client]]\nname = "agent"\ntoken = { env = "AGENT_TOKEN" }\n')
    environment = gate.environment | SECRET | {"FETCHGATE_CONFIG": str(gate.file)}
    lines = re.findall(r"^ExecReload=(.*)", UNIT, re.MULTILINE)
    lines = [line.replace("/usr/bin/fetchgate", os.environ["FETCHGATE"]) for line in lines]
    lines = [line.replace("$MAINPID", str(gate.process.pid)) for line in lines]
    return [finish(shlex.split(line), environment).returncode for line in lines]


def test_a_reload_that_works_succeeds(fetchgate, notifications):
    gate = start(fetchgate, notifications, SECRET)

    assert add_a_client_and_reload(gate) == [0]
    assert received(notifications)["RELOADING"] == "1"
    assert received(notifications) == {"READY": "1", "STATUS": ""}


def test_a_secret_that_the_daemon_lacks_fails_the_reload_and_not_the_daemon(
    fetchgate, notifications
):
    gate = start(fetchgate, notifications, {})

    assert add_a_client_and_reload(gate) == [1]
    assert received(notifications)["RELOADING"] == "1"
    after = received(notifications)
    assert after["READY"] == "1"
    assert "reload failed" in after["STATUS"]
    assert gate.process.poll() is None
