"""What a job is, and stuff to fill its files with."""

import hashlib
import random
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from harness.gate import Word
from jobs.job import sha256
from proxybench.failure import Failure


class Job(NamedTuple):
    """`command` runs in an empty home, and must leave `digests`: the SHA-256 of each path."""

    title: str
    command: list[Word]
    digests: dict[str, str]

    def verify(self, home: Path) -> None:
        for path, digest in self.digests.items():
            if not (home / path).is_file() or digest_of(home / path) != digest:
                raise Failure(f"{self.title}: {path} is missing or wrong")


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digests(folder: str, files: Mapping[str, bytes]) -> dict[str, str]:
    return {f"{folder}/{name}": sha256(content) for name, content in files.items()}


def put(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def source(chance: random.Random, size: int) -> bytes:
    """Valid JavaScript and Python, which gzip shrinks to a quarter, as it does real code."""
    lines = (
        b"value_%03x = call('%08x');\n" % (n, chance.getrandbits(32)) for n in range(size // 30)
    )
    return b"".join(lines)
