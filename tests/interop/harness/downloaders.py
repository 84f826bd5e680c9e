"""For each client, a command that writes a URL's file to stdout. None sets a proxy or a CA."""

import shutil
import subprocess
import sys
from functools import cached_property
from pathlib import Path

from . import tools
from .gate import Word, bare_environment

SOURCES = Path(__file__).resolve().parent.parent / "clients"
# A download is over before the optimising compiler has paid for itself.
SHORT_LIVED_JVM = ["-XX:TieredStopAtLevel=1"]


class Downloaders:
    """Builds each program in `folder`, when it is first asked for."""

    def __init__(self, folder: Path):
        self.folder = folder

    def command(self, client: str, url: str) -> list[Word]:
        match client.split("-"):
            case ["curl"]:
                return ["curl", "--silent", "--show-error", "--fail-with-body", url]
            case ["wget"]:
                # It resumes a broken download, by default 20 times with growing pauses.
                return ["wget", "--tries=2", "--waitretry=0", "--output-document=-", url]
            case ["go"]:
                return [self._go, url]
            case ["java", library]:
                java: list[Word] = [tools.program("java", "java"), *SHORT_LIVED_JVM]
                return [*java, "-cp", self._java, "Download", library, url]
            case ["node" | "node20" as node, library]:
                return [tools.program(node, "node"), self._script, library, url]
            case ["pyarrow"]:
                return [tools.program(client, "python"), SOURCES / "download.py", client, url]
            case _:
                return [sys.executable, SOURCES / "download.py", client, url]

    @cached_property
    def _go(self) -> Path:
        return self.build_go(SOURCES / "download.go")

    def build_go(self, source: Path) -> Path:
        program = self.folder / source.stem
        cache = tools.CACHE / "go-build"
        settings = {"GOCACHE": str(cache), "GOPROXY": "off", "CGO_ENABLED": "0"}
        # The first build compiles the standard library, so the others wait for it.
        go = ("flock", f"{cache}.lock", tools.program("go", "go"))
        unoptimised = "-gcflags=all=-N -l -dwarf=false"
        build = (*go, "build", unoptimised, "-o", program, source)
        subprocess.run(build, env=bare_environment(self.folder) | settings, check=True)
        return program

    @cached_property
    def _java(self) -> Path:
        # The distribution's Java runs it too, and is older.
        javac = (tools.program("java", "javac"), "--release", "11")
        build = (*javac, "-d", self.folder, SOURCES / "Download.java")
        subprocess.run(build, check=True)
        return self.folder

    @cached_property
    def _script(self) -> Path:
        (self.folder / "node_modules").symlink_to(tools.folder("axios") / "node_modules")
        return Path(shutil.copy(SOURCES / "download.mjs", self.folder))
