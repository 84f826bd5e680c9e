"""Stock agents of four frameworks, judged by what their model receives.

The job is an inline receipt, and a 9 MB statement by signed URL with its digest.
"""

import json
import sys
from pathlib import Path

import pytest

from agents.callers import Caller
from agents.files import PNG, RECEIPT, inline_part, pdf, pdf_part, sha256
from agents.model import ANSWER, files_in
from agents.stage import INSIDE, script

STATEMENT = pdf(9_000_000)
SIGNED = "/statements/q3?X-Amz-Expires=900&X-Amz-Signature=5f2c%2F0a"
WORKSHOP = [sys.executable, Path(__file__).parent / "servers/mcp_workshop.py", "stdio"]
# Each framework's caller. The Python SDK cannot parse fasta2a's timestamps, which have no zone.
CALLERS = {"adk": ("python-1", "1.0"), "fasta2a": ("js", "1.0"), "strands": ("python-0.3", "0.3")}


@pytest.fixture(scope="module", params=CALLERS)
def framework(request):
    return request.param


def caller_of(agent, framework, sdks):
    sdk, version = CALLERS[framework]
    return Caller(sdks[sdk], agent.url, version=version)


@pytest.fixture(scope="module")
def direct(framework, stage, sdks):
    agent = stage.directly(script(f"{framework}_agent.py", framework), stage.model.address)
    return caller_of(agent, framework, sdks)


@pytest.fixture(scope="module")
def relayed(framework, stage, sdks):
    command = script(f"{framework}_agent.py", framework)
    return caller_of(stage.behind(stage.gate(), command, stage.model.address), framework, sdks)


@pytest.fixture(autouse=True)
def bucket(stage):
    """Serves the statement to a request that has the signature exactly as it was issued."""

    def statement(exchange):
        status = 200 if exchange.path == SIGNED else 403
        exchange.reply(STATEMENT if status == 200 else b"", "binary/octet-stream", status)

    stage.origin.routes = {SIGNED.partition("?")[0]: statement}
    stage.dns.addresses = ["127.0.0.1"]
    stage.model.requests.clear()


def final_status(events):
    last = list(events)[-1]
    return (last.get("statusUpdate") or last["task"])["status"]


def test_directly_a_false_digest_goes_unnoticed_and_a_url_part_is_not_delivered(direct, stage):
    forged = inline_part(PNG, "receipt.png", "image/png", sha256=sha256(b"another file"))
    assert final_status(direct.stream("File this.", forged))["state"] == "TASK_STATE_COMPLETED"
    assert [*map(files_in, stage.model.requests)] == [[("image/png", sha256(PNG))]]

    stage.model.requests.clear()
    url = stage.origin.file("/statement.pdf", STATEMENT).replace("files.test", "127.0.0.1")
    final_status(direct.stream("File this.", pdf_part(url, STATEMENT)))
    assert not any(map(files_in, stage.model.requests))


def test_the_model_receives_the_exact_bytes_of_both_files(relayed, stage):
    statement = pdf_part(stage.origin.url(SIGNED), STATEMENT)
    events = list(relayed.stream("File these.", RECEIPT, statement))
    assert final_status(events)["state"] == "TASK_STATE_COMPLETED"
    (prompt,) = stage.model.requests
    assert files_in(prompt) == [("image/png", sha256(PNG)), ("application/pdf", sha256(STATEMENT))]

    # The agent's history now holds the statement, which must not come back inline.
    task = relayed.call("GetTask", id=events[-1]["statusUpdate"]["taskId"])
    assert ANSWER in json.dumps(task["artifacts"])
    assert len(json.dumps([events, task])) < 20_000


def swapped(stage):
    return stage.origin.file("/swapped", pdf(len(STATEMENT), seed=1)), "digest_mismatch"


def expired(stage):
    """As S3 answers."""
    error = b"<Error><Code>AccessDenied</Code><Message>Request has expired</Message></Error>"
    stage.origin.routes["/old"] = lambda exchange: exchange.reply(error, "application/xml", 403)
    query = "X-Amz-Date=20200101T000000Z&X-Amz-Expires=900&X-Amz-Signature=5f2c"
    return stage.origin.url(f"/old?{query}"), "link_expired"


def inside(stage):
    stage.inside.file("/secret", STATEMENT)
    return stage.inside.url("/secret", INSIDE), "address_blocked"


def inside_by_name(stage):
    stage.inside.file("/secret", STATEMENT)
    stage.dns.addresses = [INSIDE]
    return stage.inside.url("/secret", "inside.hosts.test"), "address_blocked"


@pytest.mark.parametrize("streaming", [False, True], ids=["send", "stream"])
@pytest.mark.parametrize("fault", [swapped, expired, inside, inside_by_name])
def test_a_bad_file_fails_the_task_by_name_and_the_model_is_not_called(
    fault, streaming, relayed, stage
):
    url, code = fault(stage)
    parts = "File these.", RECEIPT, pdf_part(url, STATEMENT)
    status = final_status(relayed.stream(*parts) if streaming else [relayed.send(*parts)])
    assert status["state"] == "TASK_STATE_FAILED"
    (reason,) = status["message"]["parts"]
    assert "statement.pdf" in reason["text"]
    assert code in reason["text"]
    # The peer learns no address but one that it wrote itself.
    assert INSIDE in url or INSIDE not in json.dumps(status)
    assert (stage.model.requests, stage.inside.connections) == ([], 0)


def text_only_agent():
    return script("agentframework_agent.py", "agentframework")


def test_directly_an_agent_that_reads_only_text_drops_a_file(stage, sdks):
    agent = stage.directly(text_only_agent(), stage.model.address, *WORKSHOP)
    task = Caller(sdks["python-1"], agent.url).send("File this.", RECEIPT)["task"]
    assert task["status"]["state"] == "TASK_STATE_COMPLETED"
    (prompt,) = stage.model.requests
    assert json.loads(prompt.body)["messages"] == [{"role": "user", "content": "File this."}]


def test_an_agent_that_reads_only_text_passes_handles_to_a_tool_that_gets_the_files(stage, sdks):
    gate = stage.gate(a2a={"deliver": "handle"})
    tool = [*gate.argv, "mcp", "--", *WORKSHOP]
    agent = stage.behind(gate, text_only_agent(), stage.model.address, *tool)
    statement = pdf_part(stage.origin.url(SIGNED), STATEMENT)
    task = Caller(sdks["python-1"], agent.url).send("File these.", RECEIPT, statement)["task"]
    assert task["status"]["state"] == "TASK_STATE_COMPLETED"

    question, _, *results = json.loads(stage.model.requests[-1].body)["messages"]
    assert all(name in question["content"] for name in ("receipt.png", "statement.pdf"))
    # The tool answers with the digest of the bytes that it was given.
    for result, content in zip(results, (PNG, STATEMENT), strict=True):
        assert sha256(content) in result["content"]
    assert all(len(prompt.body) < 4096 for prompt in stage.model.requests)
