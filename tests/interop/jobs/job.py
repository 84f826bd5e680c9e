"""What a job is, and the shell that it runs its programs in."""

import hashlib
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from harness.downloaders import SOURCES
from harness.gate import Word, bare_environment, finish

type Result = dict[str, Any]
MIB = 1 << 20


class Shell:
    """An empty home folder. `prefix` goes before every command, and `stderr` has all they said."""

    def __init__(self, home: Path, prefix: Sequence[Word], variables: Mapping[str, str]):
        self.home, self.prefix = home, prefix
        self.environment = {**bare_environment(home), **variables}
        self.stderr = ""

    def run(self, *command: Word, **variables: str) -> str:
        """Returns stdout, or raises CalledProcessError."""
        done = finish([*self.prefix, *command], self.environment | variables)
        self.stderr += done.stderr
        done.check_returncode()
        return done.stdout

    def script(self, name: str, *arguments: str, **variables: str) -> str:
        """Runs a Python program from clients/."""
        return self.run(sys.executable, SOURCES / name, *arguments, **variables)

    def write(self, name: str, text: str) -> None:
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(text)

    def sha256(self, pattern: str) -> str:
        """Of the one file that matches."""
        (file,) = self.home.glob(pattern)
        return sha256(file.read_bytes())


class Job(NamedTuple):
    """`run` returns what it finds at the far ends: on disk, in an exception, at the server.

    `expected` is what a direct run must return, so that two failures never pass as equal.
    """

    run: Callable[[Shell], Result]
    expected: Result


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
