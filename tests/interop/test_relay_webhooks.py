"""A peer's webhook is vetted when it is registered, and again at each delivery.

The agent's SDK screens no URL, and the policy has no rule that lets a POST out.
"""

import json
import re

import pytest

from agents import scripted
from agents.callers import Caller
from agents.outline import outline
from agents.stage import INSIDE
from agents.webhook import Webhook
from harness.peers import SdkError

WAYS = [(binding, version) for binding in ("JSONRPC", "HTTP+JSON") for version in ("1.0", "0.3")]
each_way = pytest.mark.parametrize("way", WAYS, ids=" ".join)


@pytest.fixture(scope="module")
def agent(stage):
    return stage.behind(stage.gate(), scripted.command())


@pytest.fixture(autouse=True)
def uncached_names(stage):
    stage.dns.addresses, stage.dns.ttl = ["127.0.0.1"], 0


def notifications(agent, caller, webhook):
    task_id = scripted.hold(caller)
    caller.call("CreateTaskPushNotificationConfig", taskId=task_id, **webhook.config)
    scripted.release(agent, task_id)
    return webhook.until()


def test_notifications_arrive_as_they_do_directly(agent, stage, sdks):
    def seen(agent):
        webhook = Webhook(stage.origin, "127.0.0.1")
        received = notifications(agent, Caller(sdks["python-1"], agent.url), webhook)
        names = "Authorization", "X-A2A-Notification-Token"
        return [[r.path, *map(r.headers.get, names), json.loads(r.body)] for r in received]

    expected = outline(seen(stage.directly(scripted.command())))
    assert expected[0][:3] == ["/hooks/ID?tenant=a%2Fb", "Bearer peer-secret", "peer-token"]
    assert outline(seen(agent)) == expected


@each_way
def test_a_webhook_is_notified_however_it_was_registered(way, agent, stage, sdks):
    caller = Caller(sdks["python-1"], agent.url, *way)
    with_message = Webhook(stage.origin)
    caller.send("make 100", taskPushNotificationConfig=with_message.config)
    for received in (
        with_message.until(),
        notifications(agent, caller, Webhook(stage.origin)),
    ):
        assert "artifactUpdate" in json.loads(received[-2].body)


@each_way
@pytest.mark.parametrize("host", [INSIDE, "inside.hosts.test"])
def test_a_webhook_that_points_inside_is_refused(host, way, agent, stage, sdks):
    stage.dns.addresses = [INSIDE]
    caller, config = Caller(sdks["python-1"], agent.url, *way), Webhook(stage.inside, host).config
    task_id = scripted.hold(caller)
    with pytest.raises(SdkError, match=caller.error_pattern("address_blocked")):
        caller.call("CreateTaskPushNotificationConfig", taskId=task_id, **config)
    assert not caller.call("ListTaskPushNotificationConfigs", taskId=task_id).get("configs")

    status = caller.send("make 100", taskPushNotificationConfig=config)["task"]["status"]
    assert status["state"] == "TASK_STATE_FAILED"
    assert "address_blocked" in status["message"]["parts"][0]["text"]
    assert stage.inside.connections == 0


def test_a_webhook_whose_name_later_points_inside_gets_no_connection(agent, stage, sdks):
    caller, webhook = Caller(sdks["python-1"], agent.url), Webhook(stage.origin, "moves.hosts.test")
    task_id = scripted.hold(caller, taskPushNotificationConfig=webhook.config)
    webhook.until("TASK_STATE_WORKING")

    stage.dns.addresses = [INSIDE]
    scripted.release(agent, task_id)
    # The agent has tried to send both the artifact and the last status.
    for _ in range(2):
        agent.output.until(re.compile(f"Error sending push-notification.*{task_id}").search)
    assert stage.inside.connections == 0
    assert webhook.received.empty()
