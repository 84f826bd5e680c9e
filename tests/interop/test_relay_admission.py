"""The agent admits a caller before the relay does any work for it, wherever it authenticates."""

import json
from uuid import uuid4

import pytest

from agents import scripted
from agents.agno_caller import JWT_KEY, ask_agno, jwt
from agents.callers import Caller, bearer, message
from agents.files import RECEIPT, pdf, pdf_part, sha256
from agents.model import ANSWER, files_in
from agents.stage import HERE, script
from agents.webhook import Webhook
from harness.api import accepted, request
from harness.gate import NO_ISOLATE
from harness.peers import SdkError

STATEMENT = pdf(50_000)
BINDINGS = ("JSONRPC", "HTTP+JSON")
WAYS = [
    (sdk, binding, version)
    for sdk, versions in {
        "python-1": ["1.0", "0.3"],
        "python-0.3": ["0.3"],
        "js": ["1.0", "0.3"],
    }.items()
    for version in versions
    for binding in BINDINGS
]
each_way = pytest.mark.parametrize(("shop", "binding", "version"), WAYS)
each_send = pytest.mark.parametrize("method", ["SendMessage", "SendStreamingMessage"])


@pytest.fixture(scope="module")
def shops(stage, node_script):
    """An agent on each SDK, with its gate."""
    # The Python SDKs read 0.3 REST bytes only if they are encoded twice.
    twice = {"encode_twice": True}
    agents = {
        "python-1": (twice, scripted.command(), "--guarded"),
        "python-0.3": (twice, script("a2a03_agent.py", "a2a03")),
        "js": ({}, node_script(HERE / "js_agent.mjs", "a2ajs")),
    }
    gates = {sdk: stage.gate(a2a=settings) for sdk, (settings, *_) in agents.items()}
    return {
        sdk: (stage.behind(gates[sdk], *how, flags=NO_ISOLATE), gates[sdk])
        for sdk, (_, *how) in agents.items()
    }


def statement(stage):
    """At a new name, which no cache can have."""
    stage.origin.file("/statement", STATEMENT, "application/pdf")
    return pdf_part(stage.origin.url("/statement", f"{uuid4()}.hosts.test"), STATEMENT)


def work_done(stage, gate):
    """Lookups, connections, model calls and stored files, so far."""
    stored = {path for path in (gate.folder / "state/files").rglob("*") if path.is_file()}
    return len(stage.dns.questions), stage.origin.connections, len(stage.model.requests), stored


@each_way
@each_send
def test_a_stranger_gets_the_agents_own_answer_and_causes_no_work(
    method, shop, binding, version, shops, stage, sdks
):
    agent, gate = shops[shop]
    params = {
        "message": message("digest", RECEIPT, statement(stage)),
        "configuration": {
            "taskPushNotificationConfig": Webhook(stage.origin, f"{uuid4()}.hosts.test").config
        },
    }

    def error_at(url):
        with pytest.raises(SdkError) as raised:
            Caller(sdks["python-1"], url, binding, version, headers=bearer("eve")).call(
                method, **params
            )
        return str(raised.value).replace(url, "")

    before, expected = work_done(stage, gate), error_at(agent.own_url)
    assert any(sign in expected for sign in ("401", "500", "Customers only."))
    assert error_at(agent.url) == expected
    assert work_done(stage, gate) == before


@each_way
@each_send
def test_a_customer_is_served(method, shop, binding, version, shops, stage, sdks):
    agent, gate = shops[shop]
    before = work_done(stage, gate)
    sdk = sdks["js" if shop == "js" else "python-1"]
    caller = Caller(sdk, agent.url, binding, version, headers=bearer("alice"))
    events = list(caller.events(method, message=message("digest", statement(stage))))
    assert sha256(STATEMENT) in json.dumps(artifacts_in(events))
    assert work_done(stage, gate) != before


@pytest.mark.xfail(
    strict=True,
    raises=SdkError,
    reason="the history returns the inlined file encoded once, and Python decodes it twice",
)
def test_over_0_3_rest_a_python_customer_is_served_by_the_js_sdk(shops, stage, sdks):
    agent, _ = shops["js"]
    caller = Caller(sdks["python-1"], agent.url, "HTTP+JSON", "0.3", headers=bearer("alice"))
    assert sha256(STATEMENT) in json.dumps(artifacts_in([caller.send("digest", statement(stage))]))


def artifacts_in(events):
    updated = [event["artifactUpdate"]["artifact"] for event in events if "artifactUpdate" in event]
    return updated or events[-1]["task"]["artifacts"]


@pytest.mark.parametrize("shop", ["python-1", "python-0.3", "js"])
@pytest.mark.parametrize("path", ["/rpc", "/rest/message:send"])
def test_a_strangers_answer_keeps_its_status_challenge_and_id(path, shop, shops, stage):
    agent, _ = shops[shop]
    params = {"message": message("digest", statement(stage))}
    call = {"jsonrpc": "2.0", "id": "call-7", "method": "SendMessage", "params": params}
    how = {"json": call if path == "/rpc" else params, "headers": {"A2A-Version": "1.0"}}
    direct, relayed = (request("POST", url + path, **how) for url in (agent.own_url, agent.url))
    assert "Customers only." in direct.text
    assert essence(relayed) == essence(direct)


def essence(answer):
    headers = map(answer.headers.get, ("Content-Type", "WWW-Authenticate"))
    return answer.status_code, *headers, answer.text


@pytest.fixture(scope="module")
def agno(stage):
    # Agno fails on any inline file.
    gate = stage.gate(a2a={"deliver": "link"})
    return stage.behind(
        gate, script("agno_agent.py", "agno"), stage.model.address, JWT_KEY, flags=NO_ISOLATE
    ), gate


@pytest.mark.parametrize("verb", ["send", "stream"])
@pytest.mark.parametrize(
    ("headers", "status"), [({}, 401), (bearer(jwt("agents:read")), 403)], ids=["nobody", "reader"]
)
def test_agno_turns_away_a_caller_without_the_scope_to_run(headers, status, verb, agno, stage):
    (agent, gate), part = agno, statement(stage)
    before, direct = work_done(stage, gate), ask_agno(agent.own_url, verb, headers, part)
    assert direct.status_code == status
    assert essence(ask_agno(agent.url, verb, headers, part)) == essence(direct)
    assert work_done(stage, gate) == before


@pytest.mark.parametrize("verb", ["send", "stream"])
def test_agno_serves_a_caller_who_may_only_run(verb, agno, stage):
    agent, _ = agno
    stage.model.requests.clear()
    answer = accepted(ask_agno(agent.url, verb, bearer(jwt("agents:run")), statement(stage)))
    assert ANSWER in answer.text
    assert [*map(files_in, stage.model.requests)] == [[("application/pdf", sha256(STATEMENT))]]
