"""Stock agents behind `--a2a` and `--model`, whose model gets files that they never held."""

import base64
import json
from urllib.parse import urlsplit

import pytest

from agents.agno_caller import JWT_KEY, ask_agno, jwt
from agents.callers import Caller, bearer, message
from agents.files import PNG, RECEIPT, inline_part, pdf, pdf_part, sha256
from agents.model import ANSWER, files_in
from agents.stage import script
from harness.api import accepted, request
from harness.gate import NO_ISOLATE

STATEMENT = pdf(9_000_000)
BOTH = [("image/png", sha256(PNG)), ("application/pdf", sha256(STATEMENT))]
CSV = b"item,price\npaper,12\nink,30\n"
# Each framework's caller. The Python SDK cannot parse fasta2a's timestamps, which have no zone.
CALLERS = {"adk": ("python-1", "1.0"), "fasta2a": ("js", "1.0"), "strands": ("python-0.3", "0.3")}


@pytest.fixture(scope="module", params=CALLERS)
def framework(request):
    return request.param


def start(stage, framework, deliver, *arguments, flags=()):
    gate, model = stage.gate(a2a={"deliver": deliver}), stage.model.address
    command = script(f"{framework}_agent.py", framework)
    return stage.behind(
        gate, command, model, *arguments, flags=[*flags, "--model", urlsplit(model).netloc]
    )


@pytest.fixture(scope="module")
def doors(framework, stage, sdks):
    """A caller at the relay, and one at the agent's own port."""
    agent, (sdk, version) = (
        start(stage, framework, "deferred", flags=NO_ISOLATE),
        CALLERS[framework],
    )
    return [Caller(sdks[sdk], url, version=version) for url in (agent.url, agent.own_url)]


def statement(stage):
    return pdf_part(stage.origin.file("/statement", STATEMENT), STATEMENT)


def turn(caller, stage, text, *parts, **context):
    """The ids of a turn that completes, and its one request to the model."""
    stage.model.requests.clear()
    *_, last = caller.events("SendStreamingMessage", message=message(text, *parts) | context)
    assert last["statusUpdate"]["status"]["state"] == "TASK_STATE_COMPLETED"
    (prompt,) = stage.model.requests
    return last["statusUpdate"], prompt


@pytest.fixture(scope="module")
def first(doors, stage):
    return turn(doors[0], stage, "File these.", RECEIPT, statement(stage))


def turns_in(prompt):
    body = json.loads(prompt.body)
    return body.get("messages") or body["contents"]


def test_the_model_gets_both_files_in_the_same_form_on_each_of_three_turns(first, doors, stage):
    ids, earlier = first
    assert files_in(earlier) == BOTH
    for text in "What is the total?", "And the tax?":
        _, prompt = turn(doors[0], stage, text, contextId=ids["contextId"])
        assert files_in(prompt) == BOTH
        # As text, which keeps the order of members. A provider's cache may depend on it.
        history, known = turns_in(prompt), turns_in(earlier)
        assert sha256(json.dumps(history[:-2]).encode()) == sha256(json.dumps(known).encode())
        earlier = prompt


def files_of(caller, ids):
    task = caller.call("GetTask", id=ids["taskId"], historyLength=10)
    return task, [part for part in task["history"][0]["parts"] if "text" not in part]


def test_the_agents_task_store_holds_no_bytes_of_either_file(first, doors):
    task, parts = files_of(doors[1], first[0])
    held = [(part["filename"], part["mediaType"], len(part["raw"])) for part in parts]
    assert held == [("receipt.png", "image/png", 40), ("statement.pdf", "application/pdf", 40)]
    assert len(json.dumps(task)) < 10_000
    assert RECEIPT["raw"] not in json.dumps(task)


def test_a_peer_that_reads_the_history_gets_the_files(first, doors):
    def content(part):
        if "raw" in part:
            return base64.b64decode(part["raw"])
        return accepted(request("GET", part["url"])).content

    _, parts = files_of(doors[0], first[0])
    assert [(part["mediaType"], sha256(content(part))) for part in parts] == BOTH


@pytest.mark.parametrize("by_url", [False, True], ids=["inline", "url"])
def test_a_csv_still_arrives(by_url, doors, stage):
    part = inline_part(CSV, "prices.csv", "text/csv")
    if by_url:
        del part["raw"]
        part["url"] = stage.origin.file("/prices.csv", CSV, "text/csv")
    _, prompt = turn(doors[0], stage, "Add these up.", part)
    is_a_file = [digest for _, digest in files_in(prompt)] == [sha256(CSV)]
    # Pydantic AI puts it in the prompt as text.
    assert is_a_file or json.dumps(CSV.decode())[1:-1] in prompt.body.decode()


@pytest.mark.parametrize("verb", ["send", "stream"])
def test_with_links_agnos_model_gets_both_files(verb, linked_agno, stage):
    stage.model.requests.clear()
    token = bearer(jwt("agents:run"))
    answer = ask_agno(linked_agno.url, verb, token, RECEIPT, statement(stage))
    assert ANSWER in accepted(answer).text
    (prompt,) = stage.model.requests
    assert sorted(files_in(prompt)) == sorted(BOTH)


@pytest.fixture(scope="module")
def linked_agno(stage):
    return start(stage, "agno", "link", JWT_KEY)
