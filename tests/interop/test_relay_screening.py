"""Agents that screen their webhooks, as the specification asks, and a receiver on WSGI.

The receiver's address looks public, but is at the other end of a cable with no route out.
"""

import json
import os
import sys
from queue import Queue
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

import pytest

from agents import scripted
from agents.callers import Caller, Sdk, message
from agents.files import pdf
from agents.outline import content_of
from agents.stage import AGENT_ENVIRONMENT, HERE, READY
from harness.api import accepted, request
from harness.downloaders import SOURCES
from harness.gate import NO_ISOLATE, PATIENCE, Lines
from harness.peers import SdkError

HOST, RECEIVER = "11.0.0.1", "11.0.0.2"
RELAY, AGENT = "http://127.0.0.1:8080", "http://127.0.0.1:8000"
WEBHOOK = {"url": "https://peer.test/hook?tenant=a%2Fb", "token": "peer-token"}
SIZE = 300_000


@pytest.fixture
def received(laptop):
    """The notifications. Like any WSGI application, it reads only as far as Content-Length."""
    notifications = Queue()

    def application(environ, start_response):
        body = environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"] or 0))
        notifications.put((environ["QUERY_STRING"], body))
        start_response("200 OK", [])
        return [b""]

    laptop.host.add_addresses(f"{HOST}/24")
    laptop.outside.add_addresses(f"{RECEIVER}/24")
    laptop.true_dns.addresses = [RECEIVER]
    laptop.configure(policy={"allow_networks": [], "types": ["application/pdf"]})
    laptop.gate.environment |= AGENT_ENVIRONMENT
    with laptop.outside.visited():
        server = WSGIServer((RECEIVER, 443), WSGIRequestHandler)
    server.socket = laptop.authority.server_context().wrap_socket(server.socket, server_side=True)
    server.set_app(application)
    laptop.serve(server)
    with laptop.host.visited():
        yield notifications


@pytest.fixture
def sdk(laptop):
    started = Sdk(
        [*laptop.user, sys.executable, SOURCES / "a2a_caller.py"], laptop.gate.environment
    )
    yield started
    started.stop()


def start(laptop, *command, flags=()):
    reader, writer = os.pipe()
    process = laptop.start(*command, flags=["--a2a", "8080:8000", *flags], stderr=writer)
    os.close(writer)
    output = Lines(os.fdopen(reader))
    output.until(READY.search)
    return process, output


def start_python(laptop, flags=()):
    return start(laptop, *scripted.command(), "8000", "--screening", flags=flags)


def assert_notified(caller, received):
    caller.send(f"make {SIZE}", taskPushNotificationConfig=WEBHOOK)
    queries, bodies = zip(*(received.get(timeout=PATIENCE) for _ in range(4)), strict=True)
    assert set(queries) == {"tenant=a%2Fb"}
    *_, update, last = map(json.loads, bodies)
    assert content_of(update["artifactUpdate"]["artifact"]["parts"][0]) == pdf(SIZE)
    assert last["statusUpdate"]["status"]["state"] == "TASK_STATE_COMPLETED"


@pytest.mark.parametrize("flags", [NO_ISOLATE, []], ids=["plain", "isolated"])
def test_the_python_sdks_validator_lets_whole_notifications_through(flags, laptop, received, sdk):
    start_python(laptop, flags)
    assert_notified(Caller(sdk, RELAY), received)


def test_a_webhook_still_works_after_a_restart(laptop, received, sdk):
    process, _ = start_python(laptop)
    assert_notified(Caller(sdk, RELAY), received)
    process.terminate()
    process.wait(PATIENCE)

    # This agent has forgotten its webhooks. It is reminded past the relay, as by a database.
    _, output = start_python(laptop, NO_ISOLATE)
    agent = Caller(sdk, AGENT)
    assert_notified(agent, received)

    agent.send("make 100", taskPushNotificationConfig={"url": "https://peer.test/never-registered"})
    output.until(lambda line: "Error sending push-notification" in line)
    assert received.empty()
    with pytest.raises(SdkError, match=r"(?i)url"):
        agent.send("make 100", taskPushNotificationConfig={"url": f"{RELAY}/hook"})


def delivery(laptop, programs, flags):
    start(laptop, programs.build_go(HERE / "wary_agent.go"), "8000", flags=flags)
    params = {"message": message("hello"), "configuration": {"taskPushNotificationConfig": WEBHOOK}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
    answer = accepted(request("POST", RELAY, json=call, headers={"A2A-Version": "1.0"}))
    return answer.json()["result"]["task"]["metadata"]["delivery"]


def test_under_isolation_a_sender_that_dials_only_public_addresses_delivers(
    laptop, programs, received
):
    assert delivery(laptop, programs, []) == "200 OK"
    _, body = received.get_nowait()
    assert json.loads(body)["statusUpdate"]["taskId"] == "t-1"


def test_without_isolation_that_sender_refuses_the_proxy(laptop, programs, received):
    assert "127.0.0.1 is not public" in delivery(laptop, programs, NO_ISOLATE)
    assert received.empty()
