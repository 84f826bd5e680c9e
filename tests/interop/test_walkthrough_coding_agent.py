"""docs/walkthrough-coding-agent.md, and the README's commands that name a model's API."""

import json
import os

import pytest

from harness.gate import finish
from harness.walkthrough import Page
from jobs.git import CONTENT, NAME, Repository

WALKTHROUGH = "docs/walkthrough-coding-agent.md"


@pytest.fixture
def repository(stage, tmp_path):
    repository, routes = Repository(tmp_path), stage.origin.routes
    routes[f"{NAME}/info/refs"] = repository.advertise
    routes[f"{NAME}/git-upload-pack"] = routes[f"{NAME}/git-receive-pack"] = repository.serve
    return repository


@pytest.fixture
def read(stage, repository):
    """Reads a page. Its `coding-agent` asks the model, and clones into the folder that it names."""

    def read(name):
        page = Page(name, stage.gate(), stage.origin, stage.inside)
        agent = page.programs / "coding-agent"
        agent.write_text(
            "#!/bin/sh -e\n"
            f"folder=$(curl -fsS -d prompt {stage.origin.url('/chat', 'api.hosts.test')})\n"
            f'git clone {stage.origin.url(NAME, "git.hosts.test")} "$folder"\n'
        )
        agent.chmod(0o755)
        return page

    stage.origin.file("/chat", b"work", "text/plain")
    return read


def branches(repository):
    return repository.git("branch", "--format=%(refname:short)").decode().split()


def test_a_clone_passes_and_a_push_needs_its_rule(read, repository, stage):
    page = read(WALKTHROUGH)
    page.follow("git clone")
    assert (page.folder / "project/data").read_bytes() == CONTENT

    refused = page.follow("--browse -- git -C project push")
    assert refused.returncode != 0 and branches(repository) == ["main"]
    assert page.follow("/admin").returncode != 0 and stage.inside.connections == 0

    rule = page.block("toml", "[[rule]]")
    stand_ins = (page.folder / "fetchgate.toml").read_text()
    (page.folder / "policy.toml").write_text(f"{stand_ins}\n{rule}")
    page.follow("--config policy.toml")
    assert branches(repository) == ["main", "trial"]
    assert page.untested() == [page.block("sh", "run --browse --model"), page.block("sh", "--log")]


@pytest.mark.parametrize("name", [WALKTHROUGH, "README.md"])
def test_the_agent_reaches_its_model_and_clones(read, name):
    page = read(name)
    page.follow("run --browse --model")
    assert (page.folder / "work/data").read_bytes() == CONTENT


@pytest.mark.skipif(os.geteuid() != 0, reason="some systems let only root make namespaces")
def test_the_isolated_agent_does_the_same_and_is_logged(read):
    page = read(WALKTHROUGH)
    page.follow("--isolate")
    assert (page.folder / "work/data").read_bytes() == CONTENT
    lines = map(json.loads, (page.folder / "audit.jsonl").read_text().splitlines())
    assert {line["action"] for line in lines} == {"model", "browse"}


def test_the_readmes_first_command_reaches_the_model_and_can_only_download_elsewhere(read, stage):
    page = read("README.md")
    model, other = (stage.origin.url("/chat", f"{host}.hosts.test") for host in ("api", "files"))
    (page.folder / "agent.py").write_text(
        "import httpx\n"
        f"print(httpx.post('{model}').text, httpx.get('{other}').text)\n"
        f"print(httpx.post('{other}').headers['Fetchgate-Error'])\n"
    )
    (line,) = (it for it in page.block("sh", "run --model").splitlines() if "run --model" in it)
    printed = finish(["bash", "-c", line], page.environment).stdout.split()
    assert printed == ["work", "work", "method_not_allowed"]
