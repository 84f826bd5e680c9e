"""npm, and a registry with one scoped package that has an advisory against it."""

import base64
import gzip
import hashlib
import json
import os
from pathlib import Path

from harness import tools
from harness.origin import Exchange, Origin

from .archives import tar_gz
from .job import Job, Result, Shell, sha256

HOST = "npm.hosts.test"
MANIFEST = {"name": "@acme/pad", "version": "1.0.0"}
SOURCE = b"module.exports = (text) => ` ${text} `;\n"
AUDIT = "/-/npm/v1/security/advisories/bulk"
ADVISORY = {"id": 1, "title": "Pads too much", "severity": "high", "vulnerable_versions": "<2"}


def jobs(origin: Origin, roots: Path) -> dict[str, Job]:
    _serve(origin)

    def npm(shell: Shell, *words: str, npmrc: str = "") -> str:
        registry = f"registry={origin.url('/', HOST)}\n//{HOST}:{origin.port}/:_authToken=token\n"
        shell.write(".npmrc", f"{registry}update-notifier=false\nfund=false\n{npmrc}")
        shell.write("app/package.json", json.dumps({"name": "app", "version": "1.0.0"}))
        path = f"{tools.folder('node') / 'bin'}:{os.environ['PATH']}"
        return shell.run("env", "--chdir=app", "npm", "--json", *words, PATH=path)

    def installed(shell: Shell) -> Result:
        return {"installed": shell.sha256("app/node_modules/@acme/pad/index.js")}

    def install(shell: Shell) -> Result:
        summary = json.loads(npm(shell, "install", "@acme/pad"))
        audits = [each.body for each in origin.requests if each.path == AUDIT]
        return installed(shell) | {
            "audited": [json.loads(gzip.decompress(body)) for body in audits],
            "warnings": summary.get("audit", {}).get("vulnerabilities", {}).get("high", 0),
        }

    def install_with_a_cafile(shell: Shell) -> Result:
        npm(shell, "install", "--no-audit", "@acme/pad", npmrc=f"cafile={roots}\n")
        return installed(shell)

    def publish(shell: Shell) -> Result:
        npm(shell, "publish")
        return {"published": [each.path for each in origin.requests if each.method == "PUT"]}

    source = {"installed": sha256(SOURCE)}
    return {
        "npm": Job(install, source | {"audited": [{"@acme/pad": ["1.0.0"]}], "warnings": 1}),
        "npm-cafile": Job(install_with_a_cafile, source),
        "npm-publish": Job(publish, {"published": ["/app"]}),
    }


def _serve(origin: Origin) -> None:
    path = "/@acme/pad/-/pad-1.0.0.tgz"
    tarball = tar_gz("package", {"package.json": json.dumps(MANIFEST).encode(), "index.js": SOURCE})
    integrity = f"sha512-{base64.b64encode(hashlib.sha512(tarball).digest()).decode()}"
    version = MANIFEST | {"dist": {"tarball": origin.url(path, HOST), "integrity": integrity}}
    listing = {
        "name": "@acme/pad",
        "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": version},
    }

    def accept_a_package(exchange: Exchange) -> None:
        exchange.reply(b"{}", "application/json", 200 if exchange.command == "PUT" else 404)

    origin.file(path, tarball)
    origin.file("/@acme%2fpad", json.dumps(listing).encode(), "application/json")
    origin.file(AUDIT, json.dumps({"@acme/pad": [ADVISORY]}).encode(), "application/json")
    origin.routes["/app"] = accept_a_package
