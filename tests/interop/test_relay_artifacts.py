"""Large results leave the relay as links."""

import json
import time
from urllib.parse import urlsplit

import pytest

from agents import scripted
from agents.callers import Caller
from agents.files import pdf, sha256
from agents.outline import content_of
from agents.webhook import Webhook
from harness.api import refusal, request

HUGE = 30_000_000
JUST_OVER_INLINE = 512 * 1024 + 1


@pytest.fixture(scope="module")
def agent(stage):
    return stage.behind(stage.gate(), scripted.command())


def assert_links_to(part, agent, content):
    assert part["url"].startswith(f"{agent.url}/files/")
    assert urlsplit(part["url"]).path.endswith("/made.pdf")
    assert (part["metadata"]["sha256"], part["metadata"]["size"]) == (sha256(content), len(content))
    assert sha256(content_of(part)) == sha256(content)


def artifact_part(events):
    (update,) = [event["artifactUpdate"] for event in events if "artifactUpdate" in event]
    (part,) = update["artifact"]["parts"]
    return part


def test_a_30_mb_artifact_arrives_by_link_in_a_stream(agent, sdks):
    # This SDK refuses an event of over 4 MiB.
    events = list(Caller(sdks["js"], agent.url).stream(f"make {HUGE}"))
    assert_links_to(artifact_part(events), agent, pdf(HUGE))
    assert events[-1]["statusUpdate"]["status"]["state"] == "TASK_STATE_COMPLETED"


def test_a_30_mb_artifact_arrives_by_link_in_a_notification(agent, sdks, stage):
    webhook, caller = Webhook(stage.origin), Caller(sdks["python-1"], agent.url)
    caller.send(f"make {HUGE}", returnImmediately=True, taskPushNotificationConfig=webhook.config)
    bodies = [notification.body for notification in webhook.until()]
    assert max(map(len, bodies)) < 4096
    assert_links_to(artifact_part(map(json.loads, bodies)), agent, pdf(HUGE))


def test_a_hundred_polls_store_an_artifact_once(stage, sdks):
    gate = stage.gate()
    agent = stage.behind(gate, scripted.command())
    caller = Caller(sdks["python-1"], agent.url)
    task_id = caller.send(f"make {JUST_OVER_INLINE}")["task"]["id"]
    parts = [caller.call("GetTask", id=task_id)["artifacts"][0]["parts"][0] for _ in range(100)]
    for part in (parts[0], parts[-1]):
        assert_links_to(part, agent, pdf(JUST_OVER_INLINE))
    blobs = (gate.folder / "state/files/blobs").iterdir()
    assert [blob.stat().st_size for blob in blobs] == [JUST_OVER_INLINE]


def test_after_a_link_has_expired_reading_the_task_gives_a_live_one(stage, sdks):
    agent = stage.behind(stage.gate(store={"retention": "6s"}), scripted.command())
    caller = Caller(sdks["python-1"], agent.url)
    task = caller.send(f"make {JUST_OVER_INLINE}")["task"]
    (old,) = task["artifacts"][0]["parts"]
    while (answer := request("GET", old["url"], headers={"Range": "bytes=0-0"})).is_success:
        time.sleep(0.2)
    assert refusal(answer) == (410, "link_expired")

    (new,) = caller.call("GetTask", id=task["id"])["artifacts"][0]["parts"]
    assert_links_to(new, agent, pdf(JUST_OVER_INLINE))
