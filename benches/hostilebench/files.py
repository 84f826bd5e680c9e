"""Large files that differ only in their first bytes, so that many take the memory of one."""

import base64
import hashlib
import random
from dataclasses import dataclass


@dataclass(frozen=True)
class File:
    base64: tuple[bytes, bytes]
    """The file's own start, and the rest, which it shares."""
    size: int
    sha256: str


def distinct_files(count: int, size: int) -> list[File]:
    # Each start is a multiple of three bytes long, so its base64 joins the rest's with no padding.
    starts = [b"%%PDF-1.7\n%09d" % number for number in range(count)]
    rest = random.Random(size).randbytes(size - len(starts[0]))
    encoded_rest = base64.b64encode(rest)
    return [
        File((base64.b64encode(start), encoded_rest), size, sha256(start + rest))
        for start in starts
    ]


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
