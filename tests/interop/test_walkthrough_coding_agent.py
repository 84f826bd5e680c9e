"""docs/walkthrough-coding-agent.md, and the README's commands that name a model's API."""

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
    assert branches(repository) == ["agent/trial", "main"]
    rest = ["--preset", "run --browse --model", "fetchgate log"]
    assert page.untested() == [page.block("sh", words) for words in rest]


def test_the_agent_reaches_its_model_and_clones_and_the_log_shows_both(read):
    page = read(WALKTHROUGH)
    page.follow("run --browse --model")
    assert (page.folder / "work/data").read_bytes() == CONTENT
    summary = page.follow("fetchgate log").stdout
    assert "api.hosts.test" in summary and "git.hosts.test" in summary


@pytest.mark.parametrize("name", [WALKTHROUGH, "README.md"])
def test_a_preset_starts_its_agent_which_can_clone_and_not_push(read, name, stage, repository):
    page = read(name)
    url = stage.origin.url(NAME, "git.hosts.test")
    agent = page.programs / "codex"
    agent.write_text(f"#!/bin/sh -e\ngit clone {url} work\ngit -C work push origin HEAD:topic\n")
    agent.chmod(0o755)
    assert "method_not_allowed" in page.follow("--preset").stderr
    assert (page.folder / "work/data").read_bytes() == CONTENT
    assert branches(repository) == ["main"]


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
