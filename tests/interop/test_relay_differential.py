"""For generated traffic to one agent, relayed equals direct but for the form of A2A's files."""

from random import Random

import pytest

from agents import scripted
from agents.callers import Caller
from agents.conversations import Conversation, form, json_body, pages
from agents.files import sha256
from agents.outline import outline
from harness.api import request
from harness.gate import NO_ISOLATE

WAYS = [
    (sdk, binding, version)
    for sdk, version in [("python-1", "1.0"), ("js", "1.0"), ("python-0.3", "0.3")]
    for binding in ("JSONRPC", "HTTP+JSON")
]
CONVERSATIONS, STEPS = 12, 9
UNIQUE_HEADERS = {"date", "fetchgate-request-id"}


@pytest.fixture(scope="module")
def agent(stage):
    gate = stage.gate(a2a={"pass": ["/pages/upload"], "encode_twice": True})
    return stage.behind(gate, scripted.command(), flags=NO_ISOLATE)


@pytest.mark.parametrize("seed", range(CONVERSATIONS))
def test_a_conversation(seed, agent, sdks):
    sdk, *interface = WAYS[seed % len(WAYS)]
    direct, relayed = (
        Conversation(seed, Caller(sdks[sdk], url, *interface)) for url in (agent.own_url, agent.url)
    )
    for expected, got in zip(direct.play(STEPS), relayed.play(STEPS), strict=True):
        assert outline(list(got)) == outline(list(expected))
    # Equal errors alone would prove little.
    assert len(relayed.tasks) > 1


def exchange(url, method, body):
    headers = {"Content-Type": body.media_type} if body else {}
    answer = request(method, url, content=body and body.content, headers=headers)
    kept = {name: value for name, value in answer.headers.items() if name not in UNIQUE_HEADERS}
    return answer.status_code, kept, sha256(answer.content)


@pytest.mark.parametrize("seed", range(4))
def test_traffic_that_is_not_a2a(seed, agent):
    random = Random(seed)
    for page in pages(random, agent.own_url):
        status = random.choice([200, 200, 201, 404, 500])
        for name, method, body in [
            ("other", random.choice(["GET", "HEAD", "DELETE"]), None),
            ("other", random.choice(["POST", "PATCH"]), json_body(random)),
            ("upload", "POST", form(random)),
        ]:
            path = f"/pages/{name}?status={status}&q=a%2Fb+c"
            exchange(agent.own_url + path, "PUT", page)
            expected = exchange(agent.own_url + path, method, body)
            assert expected[0] == status and "received" in expected[1]
            assert exchange(agent.url + path, method, body) == expected, (
                method,
                path,
                page.media_type,
            )


def test_a_form_outside_pass_is_refused(agent):
    answer = request("POST", f"{agent.url}/pages/other", files={"file": b"hello"})
    assert answer.is_client_error and "Fetchgate-Error" in answer.headers
    agent.output.until(lambda line: "/pages/other" in line and "pass" in line)
