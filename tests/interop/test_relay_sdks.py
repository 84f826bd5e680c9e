"""Each SDK gets the same from an agent behind the relay as from the same agent directly.

Only the files' form and the card differ. Every caller finds its interface in the card it is served.
"""

import json

import pytest

from agents import scripted
from agents.callers import Caller, message
from agents.files import PNG, RECEIPT, pdf, pdf_part, sha256
from agents.outline import outline
from agents.webhook import Webhook
from harness.api import accepted, request
from harness.peers import SdkError

BINDINGS = ("JSONRPC", "HTTP+JSON")
NEW = [f"{sdk} {binding} 1.0" for sdk in ("python-1", "js") for binding in BINDINGS]
OLD = [f"{sdk} {binding} 0.3" for sdk in ("python-1", "python-0.3") for binding in BINDINGS]
# Over 0.3 REST, the JavaScript SDK can give this agent neither a file nor a webhook, even directly.
OLD += ["js JSONRPC 0.3"]
LARGE = 600_000
MADE = sha256(pdf(LARGE))


@pytest.fixture(scope="module")
def direct(stage):
    return stage.directly(scripted.command())


@pytest.fixture(scope="module")
def relayed(stage):
    # The agent is on the Python SDK, which reads 0.3 REST bytes only if they are encoded twice.
    return stage.behind(stage.gate(a2a={"encode_twice": True}), scripted.command())


@pytest.fixture(params=NEW + OLD)
def way(request):
    return request.param


@pytest.fixture
def call(way, sdks):
    sdk, binding, version = way.split()
    return lambda agent: Caller(sdks[sdk], agent.url, binding, version)


@pytest.fixture
def same(call, direct, relayed):
    """Plays a scenario with both agents, and returns the outline that the results share."""

    def compare(scenario):
        expected = outline(scenario(call(direct), direct))
        assert outline(scenario(call(relayed), relayed)) == expected
        return expected

    return compare


def contents(holder):
    return [part["content"] for part in holder["parts"] if "content" in part]


def kinds(events):
    return [next(iter(event)) for event in events]


def test_send_for_a_task(same):
    task = same(lambda caller, _: caller.send("digest", RECEIPT, {"data": {"total": 42}}))["task"]
    assert task["artifacts"][0]["parts"] == [{"text": sha256(PNG)}]
    assert contents(task["history"][0]) == [sha256(PNG)]


def test_send_for_a_message(same):
    answer = same(lambda caller, _: caller.send("reply", RECEIPT))
    assert contents(answer["message"]) == [sha256(PNG)]


def test_stream(same):
    events = same(lambda caller, _: list(caller.stream(f"make {LARGE}", RECEIPT)))
    assert kinds(events) == ["task", "statusUpdate", "artifactUpdate", "statusUpdate"]
    assert contents(events[2]["artifactUpdate"]["artifact"]) == [MADE]


def test_resubscribe(same):
    def scenario(caller, agent):
        task_id = scripted.hold(caller, LARGE)
        events = caller.events("SubscribeToTask", id=task_id)
        # No later event exists until the first has arrived, so one that is held back hangs this.
        first = next(events)
        scripted.release(agent, task_id)
        return [first, *events]

    events = same(scenario)
    assert kinds(events) == ["task", "artifactUpdate", "statusUpdate"]
    assert contents(events[1]["artifactUpdate"]["artifact"]) == [MADE]


def test_get(same):
    def scenario(caller, _):
        task_id = caller.send(f"make {LARGE}", RECEIPT)["task"]["id"]
        return caller.call("GetTask", id=task_id, historyLength=5)

    task = same(scenario)
    assert contents(task["artifacts"][0]) + contents(task["history"][0]) == [MADE, sha256(PNG)]


@pytest.mark.parametrize("way", NEW)
def test_list(same):
    def scenario(caller, _):
        context = caller.send("make 100")["task"]["contextId"]
        caller.call("SendMessage", message=message(f"make {LARGE}") | {"contextId": context})
        return caller.call("ListTasks", contextId=context, includeArtifacts=True)

    made = [contents(task["artifacts"][0]) for task in same(scenario)["tasks"]]
    assert made == [[MADE], [sha256(pdf(100))]]


def test_cancel(same):
    task = same(lambda caller, _: caller.call("CancelTask", id=scripted.hold(caller)))
    assert task["status"]["state"] == "TASK_STATE_CANCELED"


def test_the_agents_own_error(same):
    def scenario(caller, _):
        with pytest.raises(SdkError) as raised:
            caller.call("GetTask", id="unknown")
        return str(raised.value).replace(caller.interface["url"], "")

    assert "not found" in same(scenario).lower()


def test_push_configuration(same, way, stage):
    config = Webhook(stage.origin).config

    def scenario(caller, _):
        task = {"taskId": scripted.hold(caller)}
        results = [
            caller.call("CreateTaskPushNotificationConfig", **task, **config),
            caller.call("GetTaskPushNotificationConfig", **task, id=config["id"]),
        ]
        # The 0.3 SDK's client can neither list nor delete.
        if not way.startswith("python-0.3"):
            results += caller.call("ListTaskPushNotificationConfigs", **task)["configs"]
            caller.call("DeleteTaskPushNotificationConfig", **task, id=config["id"])
            assert not caller.call("ListTaskPushNotificationConfigs", **task).get("configs")
        return results

    assert {result["url"] for result in same(scenario)} == {outline(config["url"])}


def test_a_url_part_reaches_the_agent_as_bytes(call, relayed, stage):
    url = stage.origin.file("/statement", pdf(LARGE))
    task = call(relayed).send("digest", pdf_part(url, pdf(LARGE)))["task"]
    assert task["artifacts"][0]["parts"] == [{"text": MADE}]
    assert task["history"][0]["parts"][1]["url"].startswith(f"{relayed.url}/files/")


@pytest.mark.parametrize("method", ["SendMessage", "SendStreamingMessage"])
def test_a_refusal_is_a_failed_task_or_within_a_task_an_error(method, call, relayed, stage):
    caller, missing = call(relayed), pdf_part(stage.origin.url("/statement.pdf"), b"")
    status = caller.call(method, message=message("digest", missing))["task"]["status"]
    assert status["state"] == "TASK_STATE_FAILED"
    assert "statement.pdf" in status["message"]["parts"][0]["text"]

    task_id = scripted.hold(caller)
    with pytest.raises(SdkError, match=caller.error_pattern(r"statement\.pdf.*upstream_status")):
        caller.call(method, message=message("digest", missing) | {"taskId": task_id})
    task = caller.call("GetTask", id=task_id, historyLength=5)
    assert (task["status"]["state"], len(task["history"])) == ("TASK_STATE_WORKING", 1)


def test_over_0_3_rest_the_reason_is_in_the_body_that_an_sdk_may_drop(relayed, stage):
    file = {"fileWithUri": stage.origin.url("/statement.pdf")}
    sent = {"messageId": "m-1", "taskId": "t-1", "role": "ROLE_USER", "content": [{"file": file}]}
    answer = request("POST", f"{relayed.url}/rest/v1/message:send", json={"message": sent})
    assert answer.status_code == 400
    assert answer.json()["type"] == "InvalidParamsError"
    assert all(word in answer.json()["message"] for word in ("statement.pdf", "upstream_status"))


def test_the_card_differs_only_in_its_origin_and_one_optional_extension(direct, relayed):
    def card(agent):
        text = accepted(request("GET", f"{agent.url}/.well-known/agent-card.json")).text
        return json.loads(text.replace(agent.url, "ORIGIN"))

    rewritten = card(relayed)
    (extension,) = rewritten["capabilities"].pop("extensions")
    assert not extension.get("required")
    assert rewritten == card(direct)
