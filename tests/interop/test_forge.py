"""git, git-lfs and gh: reads pass under `--browse`, and only the writes that a rule names."""

import json
import random

import pytest

from harness import tools
from harness.gate import bare_environment, finish
from harness.hints import follow, refusals
from servers.forge import HOST, Forge

MODEL = random.Random("model").randbytes(100_000)
AGENT = [{"hosts": [HOST], "paths": ["/team/project.git"], "push": ["refs/heads/agent/*"]}]


class Desk:
    """A developer's folder, with a clone of the forge's repository in `project`."""

    def __init__(self, fetchgate, forge, folder):
        self.fetchgate, self.forge, self.folder = fetchgate, forge, folder
        self.environment = bare_environment(folder)
        self.environment["PATH"] += f":{tools.folder('forge')}/bin"
        self.rules = AGENT
        self.shell("git config --global user.name test")
        self.shell("git config --global user.email test@files.test")
        self.shell("git lfs install")

    def shell(self, script):
        finish(["sh", "-ec", script], self.environment).check_returncode()

    def behind(self, script):
        gate = self.fetchgate(rule=self.rules)
        return finish([*gate.argv, "run", "--browse", "--", "sh", "-c", script], self.environment)

    def clone(self, flags=""):
        assert self.behind(f"git clone {flags} {self.forge.url} project").returncode == 0

    def commit(self, name, content):
        (self.folder / "project" / name).write_bytes(content)
        self.shell(f"cd project; git add {name}; git commit --message={name}")

    def push(self, words):
        return self.behind(f"git -C project push origin {words}")


@pytest.fixture
def forge(origin, tmp_path_factory, request):
    forge = Forge(origin, tmp_path_factory.mktemp("forge"), getattr(request, "param", "sha1"))
    forge.seed("model.bin", MODEL)
    return forge


@pytest.fixture
def desk(fetchgate, forge, tmp_path):
    return Desk(fetchgate, forge, tmp_path)


def test_an_lfs_clone_needs_no_rule(desk):
    desk.rules = []
    desk.clone()
    assert (desk.folder / "project/model.bin").read_bytes() == MODEL


def test_git_is_not_offered_http2_on_which_a_large_push_can_hang(desk, forge):
    done = desk.behind(f"GIT_TRACE_CURL=1 git -c http.version=HTTP/2 ls-remote {forge.url}")
    assert "git-upload-pack HTTP/1.1" in done.stderr


@pytest.mark.parametrize("forge", ["sha1", "sha256"], indirect=True)
@pytest.mark.parametrize(("flags", "size"), [("", 10), ("--depth=1", 10), ("", 5 << 20)])
def test_a_push_to_a_listed_ref_lands_with_its_lfs_objects(flags, size, desk, forge):
    desk.clone(flags)
    desk.commit("notes", random.Random(size).randbytes(size))
    desk.commit("new.bin", b"weights")
    done = desk.push("HEAD:refs/heads/agent/x")
    assert (done.returncode, refusals(done.stderr)) == (0, [])
    assert forge.branches().keys() == {"main", "agent/old", "agent/x"}
    assert forge.verified == [b"weights"]


@pytest.mark.parametrize("size", [10, 5 << 20])
@pytest.mark.parametrize(
    ("words", "why"),
    [
        ("HEAD:main", "no rule has its refs"),
        ("HEAD:refs/heads/agent/x HEAD:refs/tags/v1", "no rule has its refs"),
        (":agent/old", "it deletes a ref"),
        ("--push-option=merge HEAD:refs/heads/agent/x", "it has push options"),
    ],
)
def test_any_other_push_is_refused_and_git_says_why(words, why, size, desk, forge):
    desk.clone()
    desk.commit("notes", random.Random(size).randbytes(size))
    before = forge.branches()
    done = desk.push(f"{words} 2>&1")
    assert done.returncode != 0 and forge.branches() == before
    assert "remote: fetchgate: method_not_allowed" in done.stdout and why in done.stdout
    assert "[remote rejected]" in done.stdout and "up-to-date" not in done.stdout


@pytest.mark.parametrize(("name", "size"), [("notes", 5 << 20), ("new.bin", 10)])
def test_the_hint_for_a_push_opens_its_branch_alone(name, size, desk, forge):
    desk.rules = []
    desk.clone()
    desk.commit(name, random.Random(size).randbytes(size))
    refused = desk.push("HEAD:refs/heads/topic 2>&1")
    assert 'push = ["refs/heads/topic"]' in refused.stdout
    (refusal,) = refusals(refused.stderr)
    desk.rules = follow(refusal, {})["rule"]
    assert desk.push("HEAD:main").returncode != 0
    assert desk.push("HEAD:refs/heads/topic").returncode == 0
    assert forge.branches()["topic"] != forge.branches()["main"]


def test_a_signed_push_is_held_to_the_same_refs(desk, forge):
    desk.clone()
    desk.commit("notes", b"signed")
    desk.shell("ssh-keygen -q -t ed25519 -N '' -f key; git config --global gpg.format ssh")
    desk.shell("git config --global user.signingKey $HOME/key")
    assert "no rule has its refs" in desk.push("--signed HEAD:main 2>&1").stdout
    assert desk.push("--signed HEAD:refs/heads/agent/x").returncode == 0
    assert "agent/x" in forge.branches()


def test_git_prints_why_a_host_is_denied(desk, forge):
    desk.rules = [{"hosts": [HOST], "action": "deny"}]
    done = desk.behind(f"git clone {forge.url} 2>&1")
    assert "remote: fetchgate: host_denied" in done.stdout


def test_gh_lists_pull_requests_and_cannot_merge_one(desk, forge, origin):
    desk.environment |= {"GH_HOST": f"{HOST}:{origin.port}", "GH_ENTERPRISE_TOKEN": "unused"}
    desk.environment |= {"GH_NO_UPDATE_NOTIFIER": "1", "GH_TELEMETRY": "0"}
    listed = desk.behind("gh pr list --repo team/project --json title")
    assert json.loads(listed.stdout) == [{"title": "Add a model"}]
    merged = desk.behind("gh pr merge 1 --merge --repo team/project 2>&1")
    assert merged.returncode != 0 and "it writes" in merged.stdout
    assert forge.queries and not any(query.startswith("mutation") for query in forge.queries)
