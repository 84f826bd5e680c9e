"""The programs of examples/a2a."""

import hashlib
import io
import json
import re
import sys
from pathlib import Path
from urllib.parse import urlsplit
from zipfile import ZipFile

import pytest

from agents.callers import Caller
from agents.files import PNG, inline_part, pdf, pdf_part
from agents.outline import content_of
from harness import tools

EXAMPLES = Path(__file__).parents[2] / "examples" / "a2a"
AGENT = [sys.executable, EXAMPLES / "agent.py"]


@pytest.fixture(params=["python", "node", "node20"])
def fetch_part(request):
    if request.param == "python":
        return [sys.executable, EXAMPLES / "fetch_part.py"]
    return [tools.program(request.param, "node"), EXAMPLES / "fetch_part.mjs"]


def test_a_few_lines_fetch_a_part_or_raise_its_refusal(fetch_part, fetchgate, origin):
    url, gate = origin.file("/note", b"hello\n", "text/plain"), fetchgate()
    part = {"url": url, "metadata": {"sha256": hashlib.sha256(b"hello\n").hexdigest()}}
    assert gate.run(*fetch_part, json.dumps(part)).stdout == "hello\n"
    origin.file("/note", b"jello\n", "text/plain")
    done = gate.run(*fetch_part, json.dumps(part))
    assert (done.returncode, done.stdout) == (1, "")
    assert "Error: digest_mismatch: " in done.stderr


@pytest.fixture(scope="module")
def agent(stage):
    return stage.behind(stage.gate(), AGENT)


def unzip(content):
    with ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def result_of(answer):
    (part,) = answer["task"]["artifacts"][0]["parts"]
    return part


def test_the_agent_gets_a_url_part_only_if_it_passes(agent, stage, sdks):
    caller, statement = Caller(sdks["python-1"], agent.url), pdf(1000)
    url = stage.origin.file("/statement", statement)
    parts = inline_part(PNG, "../a.png", "image/png"), pdf_part(url, statement)
    archive = content_of(result_of(caller.send("Zip these.", *parts)))
    assert unzip(archive) == {"a.png": PNG, "statement.pdf": statement}

    stage.origin.file("/statement", pdf(1000, seed=1))
    status = caller.send("Zip these.", *parts)["task"]["status"]
    assert status["state"] == "TASK_STATE_FAILED"
    assert re.search(r"statement\.pdf.*digest_mismatch", status["message"]["parts"][0]["text"])


def test_two_agents_exchange_a_30_mb_result_by_link(agent, stage, sdks):
    scans = {f"{seed}.pdf": pdf(10_000_000, seed) for seed in range(3)}
    parts = [pdf_part(stage.origin.file(f"/{n}", scan), scan, n) for n, scan in scans.items()]
    answer = Caller(sdks["python-1"], agent.url).send("Zip these.", *parts)
    assert len(json.dumps(answer)) < 4096
    assert result_of(answer)["metadata"]["size"] > 30_000_000

    ports = [urlsplit(agent.url).port]
    policy = {"allow_networks": ["127.0.0.1/32"], "allow_http": True, "ports": ports}
    second = stage.behind(stage.gate(policy=policy), AGENT)
    returned = Caller(sdks["python-1"], second.url).send("Zip this.", result_of(answer))
    assert unzip(unzip(content_of(result_of(returned)))["files.zip"]) == scans
