"""A url part that is too large for an SDK once it is inline."""

import json

import pytest

from agents import scripted
from agents.callers import Caller, bearer, message
from agents.files import inline_part, pdf, pdf_part, sha256
from agents.model import ANSWER, files_in
from agents.outline import content_of
from agents.stage import HERE
from harness.gate import NO_ISOLATE
from harness.peers import SdkError

INVOICE = pdf(9_000_000)
# Just over the JavaScript SDK's 4 MiB for an event, once it is base64.
SCAN = pdf(3_200_000)
each_send = pytest.mark.parametrize("method", ["SendMessage", "SendStreamingMessage"])


@pytest.fixture(scope="module")
def invoice(stage):
    return pdf_part(stage.origin.file("/invoice", INVOICE), INVOICE, "invoice.pdf")


@pytest.fixture(scope="module")
def js_agent(stage, node_script):
    return stage.behind(stage.gate(), node_script(HERE / "js_agent.mjs", "a2ajs"), flags=NO_ISOLATE)


@each_send
@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
@pytest.mark.parametrize("version", ["1.0", "0.3"])
def test_the_invoice_reaches_the_js_sdk(version, binding, method, js_agent, invoice, stage, sdks):
    stage.origin.requests.clear()
    caller = Caller(sdks["python-1"], js_agent.url, binding, version, headers=bearer("alice"))
    task = caller.call(method, message=message("digest", invoice))["task"]
    assert task["artifacts"][0]["parts"] == [{"text": sha256(INVOICE)}]
    assert len(stage.origin.requests) <= 1


def test_directly_the_js_sdk_refuses_even_a_small_inline_file(js_agent, sdks):
    caller = Caller(sdks["python-1"], js_agent.own_url, headers=bearer("alice"))
    with pytest.raises(SdkError, match=r"413|too large"):
        caller.send("digest", inline_part(pdf(100_000), "invoice.pdf", "application/pdf"))


@pytest.fixture(scope="module")
def mastra(stage, node_script):
    command = node_script(HERE / "mastra_agent.mjs", "mastra")
    return stage.behind(stage.gate(), command, stage.model.address)


@each_send
def test_the_invoice_reaches_mastras_model(method, mastra, invoice, stage, sdks):
    stage.model.requests.clear()
    card = "/api/.well-known/clerk/agent-card.json"
    caller = Caller(sdks["python-1"], mastra.url, version="0.3", card=card)
    events = list(caller.events(method, message=message("File this.", invoice)))
    assert ANSWER in json.dumps(events)
    assert [*map(files_in, stage.model.requests)] == [[("application/pdf", sha256(INVOICE))]]


@pytest.fixture(scope="module")
def peer(stage):
    return stage.peer(scripted.command())


def test_an_event_that_the_js_sdk_cuts_gives_a_hint(peer, stage, with_peer):
    sdk = with_peer("js", stage.gate(), peer)
    with pytest.raises(SdkError, match=r"exceed"):
        list(Caller(sdk, peer.url).stream(f"link {stage.origin.file('/scan', SCAN)}"))
    said = sdk.finish()
    assert 'deliver = "link"' in said
    assert "certificate" not in said


def test_as_the_hint_says_the_js_sdk_gets_that_event_by_link(peer, stage, with_peer):
    gate = stage.gate(a2a={"deliver": "link"})
    sdk = with_peer("js", gate, peer)
    *_, update, last = Caller(sdk, peer.url).stream(f"link {stage.origin.file('/scan', SCAN)}")
    assert last["statusUpdate"]["status"]["state"] == "TASK_STATE_COMPLETED"
    (part,) = update["artifactUpdate"]["artifact"]["parts"]
    assert sha256(content_of(part)) == sha256(SCAN)
