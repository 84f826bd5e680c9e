"""A code host: git's own http-backend, an LFS server with a bucket, and GitHub's GraphQL for gh."""

import json
import subprocess
from hashlib import sha256
from pathlib import Path
from typing import Any

from harness.gate import bare_environment
from harness.origin import Exchange, Origin

HOST, BUCKET = "git.hosts.test", "bucket.hosts.test"
NAME = "/team/project.git"
LFS = "application/vnd.git-lfs+json"
PULL_REQUEST = {
    "id": "PR_1",
    "number": 1,
    "title": "Add a model",
    "state": "OPEN",
    "mergeStateStatus": "CLEAN",
}


class Forge:
    """`verified` holds the LFS objects that were uploaded, and `queries` each GraphQL document."""

    def __init__(self, origin: Origin, folder: Path, object_format: str):
        self.origin, self.folder, self.url = origin, folder, origin.url(NAME, HOST)
        self.objects: dict[str, bytes] = {}
        self.verified: list[bytes] = []
        self.queries: list[str] = []
        self.git("init", "--initial-branch=main", f"--object-format={object_format}")
        for setting in (
            "user.name test",
            "user.email test@files.test",
            "http.receivePack true",
            "receive.advertisePushOptions true",
            "receive.certNonceSeed seed",
            "receive.denyCurrentBranch ignore",
        ):
            self.git("config", *setting.split())
        for route in ("info/refs", "git-upload-pack", "git-receive-pack"):
            origin.routes[f"{NAME}/{route}"] = self.backend
        origin.routes[f"{NAME}/info/lfs/objects/batch"] = self.batch
        origin.routes[f"{NAME}/info/lfs/locks/verify"] = lambda it: it.reply(b"{}", LFS)
        origin.routes["/verify"] = self.verify
        origin.routes["/api/graphql"] = self.graphql

    def seed(self, name: str, content: bytes) -> None:
        """Commits `name` as an LFS file, on `main` and `agent/old`."""
        oid = sha256(content).hexdigest()
        self.objects[oid] = content
        version = "version https://git-lfs.github.com/spec/v1"
        files = {
            ".gitattributes": "*.bin filter=lfs -text\n",
            name: f"{version}\noid sha256:{oid}\nsize {len(content)}\n",
        }
        for path, text in files.items():
            (self.folder / path).write_text(text)
            self.git("add", path)
            self.git("commit", f"--message={path}")
        self.git("branch", "agent/old")

    def branches(self) -> dict[str, str]:
        lines = self.git("for-each-ref", "--format=%(refname:short) %(objectname)").decode()
        return dict(line.split() for line in lines.splitlines())

    def git(self, *words: str, input: bytes = b"", **variables: str) -> bytes:
        environment = bare_environment(self.folder) | variables
        command = ["git", *words]
        return subprocess.check_output(command, cwd=self.folder, input=input, env=environment)

    def backend(self, exchange: Exchange) -> None:
        path, _, query = exchange.path.partition("?")
        output = self.git(
            "http-backend",
            input=exchange.body,
            GIT_HTTP_EXPORT_ALL="1",
            GIT_PROJECT_ROOT=str(self.folder),
            PATH_INFO=path.replace(NAME, "/.git"),
            QUERY_STRING=query,
            REQUEST_METHOD=exchange.command,
            CONTENT_TYPE=exchange.headers.get("Content-Type", ""),
            HTTP_CONTENT_ENCODING=exchange.headers.get("Content-Encoding", ""),
            HTTP_GIT_PROTOCOL=exchange.headers.get("Git-Protocol", ""),
        )
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        exchange.reply(body, headers["Content-Type"])

    def batch(self, exchange: Exchange) -> None:
        request = json.loads(exchange.body)
        for entry in request["objects"]:
            path = f"/objects/{entry['oid']}"
            self.origin.routes[path] = self.bucket
            link = {"href": self.origin.url(f"{path}?signature=1", BUCKET)}
            verify = {"href": self.origin.url("/verify", HOST)}
            if request["operation"] == "download":
                entry["actions"] = {"download": link}
            elif entry["oid"] not in self.objects:
                entry["actions"] = {"upload": link, "verify": verify}
        exchange.reply(json.dumps({"objects": request["objects"]}).encode(), LFS)

    def bucket(self, exchange: Exchange) -> None:
        oid = exchange.path.removeprefix("/objects/").partition("?")[0]
        if exchange.command == "PUT":
            self.objects[oid] = exchange.body
        exchange.reply(self.objects[oid] if exchange.command == "GET" else b"")

    def verify(self, exchange: Exchange) -> None:
        self.verified.append(self.objects[json.loads(exchange.body)["oid"]])
        exchange.reply(b"{}", LFS)

    def graphql(self, exchange: Exchange) -> None:
        query = json.loads(exchange.body)["query"]
        self.queries.append(query)
        data: dict[str, Any] = {}
        if "pullRequests(" in query:
            data = {"repository": {"pullRequests": {"totalCount": 1, "nodes": [PULL_REQUEST]}}}
        elif "pullRequest(" in query:
            data = {"repository": {"pullRequest": PULL_REQUEST}}
        exchange.reply(json.dumps({"data": data}).encode(), "application/json")
