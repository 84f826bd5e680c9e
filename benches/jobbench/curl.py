"""One large file, saved to disk."""

import random
from pathlib import Path

from proxybench.rig import HOST, MIB

from .job import Job, digest_of


def download(files: Path) -> Job:
    block = random.Random("curl").randbytes(MIB)
    with (files / "large.bin").open("wb") as file:
        file.writelines(b"%08d" % n + block[8:] for n in range(1024))
    command = ["curl", "--silent", "--show-error", "--fail", "-O", f"https://{HOST}/large.bin"]
    return Job("curl, 1 GiB", [*command], {"large.bin": digest_of(files / "large.bin")})
