"""git, and a host that serves one repository by the smart protocol, under a new and an old name."""

import random
import subprocess
from pathlib import Path

from harness.gate import bare_environment
from harness.origin import Exchange, Origin

from .job import MIB, Job, Result, Shell, sha256

HOST = "git.hosts.test"
NAME, OLD_NAME = "/team/project.git", "/team/prototype.git"
CONTENT = random.Random("git").randbytes(MIB)
COMMIT = ["-c", "user.name=test", "-c", "user.email=test@files.test", "commit", "--message=Work"]


def jobs(origin: Origin, folder: Path) -> dict[str, Job]:
    repository = Repository(folder)
    origin.routes[f"{NAME}/info/refs"] = repository.advertise
    origin.routes[f"{NAME}/git-upload-pack"] = repository.serve
    origin.routes[f"{NAME}/git-receive-pack"] = repository.serve
    # Only the first GET is redirected. git must see that, to send its POST to the new name.
    origin.routes[f"{OLD_NAME}/info/refs"] = lambda exchange: exchange.redirect(
        origin.url(exchange.path.replace(OLD_NAME, NAME), HOST), 301
    )

    def clone(shell: Shell, name: str) -> Result:
        shell.run("git", "clone", origin.url(name, HOST), "project")
        return {"checked out": shell.sha256("project/data")}

    def push(shell: Shell) -> Result:
        repository.git("update-ref", "-d", "refs/heads/topic")
        for words in (["init", "--quiet"], [*COMMIT, "--allow-empty"]):
            subprocess.run(["git", *words], cwd=shell.home, env=shell.environment, check=True)
        shell.run("git", "push", origin.url(NAME, HOST), "HEAD:refs/heads/topic")
        return {"branches": repository.git("branch", "--format=%(refname:short)").decode().split()}

    cloned = {"checked out": sha256(CONTENT)}
    return {
        "git-clone": Job(lambda shell: clone(shell, NAME), cloned),
        "git-clone-renamed": Job(lambda shell: clone(shell, OLD_NAME), cloned),
        "git-push": Job(push, {"branches": ["main", "topic"]}),
    }


class Repository:
    def __init__(self, folder: Path):
        self.folder = folder
        (folder / "data").write_bytes(CONTENT)
        self.git("init", "--quiet", "--initial-branch=main")
        self.git("add", "data")
        self.git(*COMMIT)

    def git(self, *words: str, input: bytes = b"", protocol: str = "") -> bytes:
        variables = bare_environment(self.folder) | {"GIT_PROTOCOL": protocol}
        return subprocess.check_output(["git", *words], cwd=self.folder, input=input, env=variables)

    def advertise(self, exchange: Exchange) -> None:
        service = exchange.path.partition("?service=")[2]
        title = f"# service={service}\n".encode()
        refs = self._call(service, exchange, "--advertise-refs")
        body = b"%04x%s0000%s" % (len(title) + 4, title, refs)
        exchange.reply(body, f"application/x-{service}-advertisement")

    def serve(self, exchange: Exchange) -> None:
        service = exchange.path.rpartition("/")[2]
        exchange.reply(self._call(service, exchange), f"application/x-{service}-result")

    def _call(self, service: str, exchange: Exchange, *flags: str) -> bytes:
        words = [service.removeprefix("git-"), "--stateless-rpc", *flags, "."]
        protocol = exchange.headers.get("Git-Protocol", "")
        return self.git(*words, input=exchange.body, protocol=protocol)
