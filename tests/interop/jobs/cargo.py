"""cargo, and a sparse registry with one crate, in place of the default registry."""

import json
import os
from pathlib import Path

import tomli_w

from harness.origin import Origin

from .archives import tar_gz
from .job import Job, Result, Shell, sha256

SOURCE = b"pub const ANSWER: u8 = 42;\n"
# rustup would otherwise look for its toolchains in the job's empty home, and then download one.
RUSTUP = {
    "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup")),
    "RUSTUP_AUTO_INSTALL": "0",
}


def jobs(origin: Origin) -> dict[str, Job]:
    crate = tar_gz(
        "answer-1.0.0", {"Cargo.toml": _manifest("answer").encode(), "src/lib.rs": SOURCE}
    )
    entry = {"name": "answer", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sha256(crate)}
    settings = {"dl": origin.url("/crates", "crates.hosts.test")}
    origin.file("/index/config.json", json.dumps(settings).encode(), "application/json")
    origin.file("/index/an/sw/answer", json.dumps(entry).encode(), "text/plain")
    origin.file("/crates/answer/1.0.0/download", crate, "application/gzip")
    sources = {
        "crates-io": {"replace-with": "stand-in"},
        "stand-in": {"registry": f"sparse+{origin.url('/index/', 'cargo.hosts.test')}"},
    }

    def fetch(shell: Shell) -> Result:
        shell.write(".cargo/config.toml", tomli_w.dumps({"source": sources}))
        shell.write("Cargo.toml", _manifest("app", answer="1"))
        shell.write("src/lib.rs", "")
        shell.run("cargo", "fetch", CARGO_HOME=str(shell.home / ".cargo"), **RUSTUP)
        return {"unpacked": shell.sha256(".cargo/registry/src/*/answer-1.0.0/src/lib.rs")}

    return {"cargo": Job(fetch, {"unpacked": sha256(SOURCE)})}


def _manifest(name: str, **dependencies: str) -> str:
    package = {"name": name, "version": "1.0.0", "edition": "2021"}
    return tomli_w.dumps({"package": package, "dependencies": dependencies})
