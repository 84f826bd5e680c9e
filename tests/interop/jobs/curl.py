"""curl, and a file server with ranges and a file that is stored compressed."""

import gzip
import random

from harness.origin import Origin
from harness.ranges import RangedFile

from .job import MIB, Job, Result, Shell, sha256

HOST = "downloads.hosts.test"
CURL = ["curl", "--silent", "--show-error", "--fail", "--output", "file"]
TEXT = b"a line of a log\n" * 10_000


def jobs(origin: Origin) -> dict[str, Job]:
    origin.routes["/image.iso"] = image = RangedFile(random.Random("curl").randbytes(8 * MIB))
    packed = gzip.compress(TEXT)
    origin.routes["/log.txt"] = lambda exchange: exchange.reply(
        packed, "text/plain", headers={"Content-Encoding": "gzip"}
    )

    def resume(shell: Shell) -> Result:
        (shell.home / "file").write_bytes(image.content[:3_000_000])
        shell.run(*CURL, "-C", "-", origin.url("/image.iso", HOST))
        asked = [each.headers["Range"] for each in origin.requests]
        return {"saved": shell.sha256("file"), "asked for": asked}

    def save_encoded(shell: Shell) -> Result:
        shell.run(*CURL, origin.url("/log.txt", HOST))
        return {"saved": shell.sha256("file")}

    return {
        "curl-resume": Job(resume, {"saved": image.sha256, "asked for": ["bytes=3000000-"]}),
        "curl-gzip": Job(save_encoded, {"saved": sha256(packed)}),
    }
