"""Runs the commands on a page of the manual, with stand-ins for the hosts that they name."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from subprocess import CompletedProcess

from .gate import Fetchgate, Word, finish
from .origin import Origin

ROOT = Path(__file__).parents[3]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PUBLIC_HOSTS = ["api", "files", "git"]
HOST = re.compile(r"(?:https?://|--tunnel )([\w.-]+)")


class Page:
    """Commands run in the folder of `gate`, whose policy opens the stand-ins.

    `origin` stands for the public hosts, and `inside` for the private address. `replacements` are
    any others that the page needs.
    """

    def __init__(
        self,
        name: str,
        gate: Fetchgate,
        origin: Origin,
        inside: Origin,
        replacements: Mapping[str, str] | None = None,
    ):
        self.folder = gate.folder
        table = {
            **{f"{it}.example.com": f"{it}.hosts.test:{origin.port}" for it in PUBLIC_HOSTS},
            "10.0.0.1": f"{inside.socket.getsockname()[0]}:{inside.port}",
            **(replacements or {}),
        }
        # In one pass, since a port that is put in may hold the digits of one to be replaced.
        pattern = "|".join(map(re.escape, table))
        text = re.sub(pattern, lambda found: table[found[0]], (ROOT / name).read_text())
        self.blocks: list[tuple[str, str]] = BLOCK.findall(text)
        self._taken: set[int] = set()

        self.programs = gate.folder / "bin"
        self.programs.mkdir()
        (self.programs / "fetchgate").symlink_to(os.environ["FETCHGATE"])
        path = [str(self.programs), os.path.dirname(sys.executable), os.environ["PATH"]]
        self.environment = gate.environment | {
            "PATH": os.pathsep.join(path),
            "FETCHGATE_CONFIG": str(gate.file),
        }

    def block(self, language: str, words: str) -> str:
        """The one block in that language that holds `words`."""
        return self.blocks[self._take(language, words)][1]

    def command(self, words: str, before: str = "") -> list[Word]:
        return ["bash", "-euo", "pipefail", "-c", before + self.block("sh", words)]

    def follow(self, words: str, before: str = "") -> CompletedProcess[str]:
        """Runs a block. If the page shows its output next, that must be what it prints."""
        done = finish(self.command(words, before), self.environment)
        after = self._take("sh", words) + 1
        if after < len(self.blocks) and self.blocks[after][0] == "text":
            self._taken.add(after)
            pieces = [re.escape(piece.strip()) for piece in self.blocks[after][1].split("…")]
            assert re.search(".*".join(pieces), done.stdout + done.stderr), self.blocks[after][1]
        return done

    def untested(self) -> list[str]:
        """The blocks that nobody has asked for."""
        return [text for at, (_, text) in enumerate(self.blocks) if at not in self._taken]

    def _take(self, language: str, words: str) -> int:
        (at,) = (at for at, it in enumerate(self.blocks) if it[0] == language and words in it[1])
        for host in HOST.findall(self.blocks[at][1]):
            assert host.endswith(".test") or host.startswith("127."), f"no stand-in for {host}"
        self._taken.add(at)
        return at
