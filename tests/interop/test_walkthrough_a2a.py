"""docs/walkthrough-a2a.md, and the README's command for an A2A agent."""

import io
import json
import re
import shlex
import shutil
from zipfile import ZipFile

import httpx
import pytest

from agents.files import pdf, sha256
from agents.outline import content_of
from harness import tools
from harness.ports import reserve_port
from harness.walkthrough import ROOT, Page

WALKTHROUGH = "docs/walkthrough-a2a.md"
# Over link_above, so that its archive comes back as a link.
REPORT = pdf(600_000)


@pytest.fixture
def read(stage):
    """Reads a page, with `ports` for the relay and the agent."""

    def read(name, ports):
        relay, agent = ports
        gate = stage.gate()
        shutil.copy(ROOT / "examples/a2a/agent.py", gate.folder)
        replacements = {
            "8080:8000": f"{relay}:{agent}",
            "127.0.0.1:8080": f"127.0.0.1:{relay}",
            "python agent.py": f"python agent.py {agent}",
        }
        return Page(name, gate, stage.origin, stage.inside, replacements)

    stage.origin.file("/report.pdf", REPORT, "application/pdf")
    return read


def start(stage, page, words):
    output = stage.start(page.command(words, "exec "), page.environment)
    output.until(re.compile("Uvicorn running").search)
    return output


def send(page, words):
    return json.loads(page.follow(words, page.block("sh", "send()")).stdout)["result"]["task"]


def assert_the_report_comes_back_zipped(page):
    (part,) = send(page, "report.pdf")["artifacts"][0]["parts"]
    archive = content_of(part)
    assert "url" in part and part["metadata"]["sha256"] == sha256(archive)
    assert ZipFile(io.BytesIO(archive)).read("report.pdf") == REPORT


def test_only_the_good_file_reaches_the_agent(stage, read):
    ports = reserve_port(), reserve_port()
    page = read(WALKTHROUGH, ports)
    pins = tools.lines(tools.PINS / "tests.requirements.txt")
    for wanted in shlex.split(page.block("sh", "pip install"))[2:]:
        assert any(wanted in (pin, pin.partition("==")[0]) for pin in pins)

    terminal = start(stage, page, f":{ports[1]} -- python")
    assert_the_report_comes_back_zipped(page)
    send(page, "hello.txt")
    send(page, "/admin")
    terminal.until(re.compile("refused .* digest_mismatch: .* Ask the sender").search)
    terminal.until(re.compile("refused .* address_blocked: .* To allow it").search)

    listing = {"jsonrpc": "2.0", "id": 1, "method": "ListTasks", "params": {}}
    relay = f"http://127.0.0.1:{ports[0]}/"
    listed = httpx.post(relay, json=listing, headers={"A2A-Version": "1.0"}, trust_env=False)
    assert len(listed.json()["result"]["tasks"]) == 1
    assert stage.inside.connections == 0
    assert page.untested() == [page.block("sh", "--model")]


@pytest.mark.parametrize("name", [WALKTHROUGH, "README.md"])
def test_the_command_for_an_agent_with_a_model_relays_files(stage, read, name):
    ports = reserve_port(), reserve_port()
    start(stage, read(name, ports), f":{ports[1]} --model")
    assert_the_report_comes_back_zipped(read(WALKTHROUGH, ports))
