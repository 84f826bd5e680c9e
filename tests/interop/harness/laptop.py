"""A user with no privileges, who runs commands with isolation and without. It needs root."""

import json
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from . import tools
from .authority import Authority
from .downloaders import SOURCES, Downloaders
from .gate import NO_ISOLATE, Fetchgate, Word, finish
from .network import ORIGIN4, Network

USER = 1000
CURL = ["curl", "--silent", "--show-error", "--fail-with-body"]
# Before a command, this leaves it no proxy setting and no CA setting.
BARE = ["env", "-i"]
WITHOUT_LANDLOCK = [sys.executable, SOURCES / "without.py", "landlock"]
OLD_KERNEL = "cannot close every Unix socket"

both_ways = pytest.mark.parametrize("before", [[], BARE], ids=["proxied", "captured"])
both_modes = pytest.mark.parametrize("mode", [[], NO_ISOLATE], ids=["isolated", "plain"])
both_kernels = pytest.mark.parametrize("kernel", [[], WITHOUT_LANDLOCK], ids=["this", "old"])

type Done = subprocess.CompletedProcess[str]
type Process = subprocess.Popen[str]


class Laptop(Network):
    """`home` is the user's, and `temporary` their TMPDIR. `root` is the origin's CA."""

    def __init__(self, stack: ExitStack, folder: Path, authority: Authority, programs: Path):
        super().__init__(stack, folder, authority)
        self.home, self.temporary = folder / "home", folder / "home/tmp"
        for own in (self.home, self.temporary):
            own.mkdir()
            os.chown(own, USER, USER)
        self.root = shutil.copy(authority.root, self.home)
        self.config["tls"]["extra_roots"] = [str(self.root)]
        self.host.use_resolver(ORIGIN4, folder)
        # Not by a capability, as `as_user` has it: a user namespace would take that away.
        needed = [Path(os.environ["FETCHGATE"]), tools.CACHE, SOURCES.parent, programs, self.home]
        self.host.uncover(needed, folder / "stage")
        identity = [f"--reuid={USER}", f"--regid={USER}", "--clear-groups"]
        self.user = [*self.host.enter, "setpriv", *identity, "env", f"--chdir={self.home}"]
        self.configure(log={"file": "audit.jsonl"})

    def configure(self, *wrapper: Word, **tables: Any) -> None:
        """`wrapper` goes before fetchgate. Keywords add to the policy's tables."""
        for name, table in tables.items():
            self.config[name] = self.config[name] | table if name in self.config else table
        self.gate = Fetchgate(self.home, self.config, [*self.user, *wrapper])
        self.gate.environment["TMPDIR"] = str(self.temporary)

    def use_terminal(self) -> tuple[int, int]:
        """A keyboard, and a terminal that controls fetchgate once it is given as stdin."""
        self.configure("setsid", "--ctty", "env", "--default-signal")
        keyboard, terminal = os.openpty()
        for end in (keyboard, terminal):
            self.stack.callback(os.close, end)
        return keyboard, terminal

    def plain(self, *command: Word, flags: Sequence[str] = ()) -> Done:
        return self.gate.run(*command, flags=[*NO_ISOLATE, *flags])

    def isolated(self, *command: Word, flags: Sequence[str] = ()) -> Done:
        return self.gate.run(*command, flags=flags)

    def write(self, name: str, text: str) -> Path:
        """A file of the user's own, below their home."""
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        for own in (path, *path.parents[: name.count("/")]):
            os.chown(own, USER, USER)
        return path

    def replace(self, path: str, text: str) -> None:
        """Gives one of the system's files this text, on this machine alone."""
        copy = self.home / f"system-{Path(path).name}"
        copy.write_text(text)
        self.host.run("mount", "--bind", copy, path)

    def directly(self, *command: Word) -> Done:
        """As the same user, with no fetchgate."""
        return finish([*self.user, *command], self.gate.environment)

    def start(self, *command: Word, flags: Sequence[str] = (), **streams: Any) -> Process:
        """`fetchgate run`, in the background."""
        return self.spawn(*self.gate.argv, "run", *flags, "--", *command, **streams)

    def spawn(self, *command: Word, **streams: Any) -> Process:
        """Its streams are pipes unless given."""
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | streams
        process = subprocess.Popen(command, env=self.gate.environment, text=True, **streams)
        self.stack.enter_context(process)
        self.stack.callback(process.terminate)
        return process

    def audited(self, *keys: str) -> list[tuple[Any, ...]]:
        """These keys of every audit line so far."""
        lines = map(json.loads, (self.home / "audit.jsonl").read_text().splitlines())
        return [tuple(line.get(key) for key in keys) for line in lines]

    def listen_unix(
        self, name: Word, kind: socket.SocketKind = socket.SOCK_STREAM
    ) -> socket.socket:
        return self.stack.enter_context(self.host.listen_unix(str(name), kind))


def notices(errors: str) -> str:
    """What fetchgate said, among all that is on stderr."""
    lines = errors.splitlines(keepends=True)
    own = (line for line in lines if line.startswith("fetchgate: "))
    return "".join(it for it in own if OLD_KERNEL not in it and "using the policy" not in it)


def when_told(*command: Word) -> list[Word]:
    """Prints an empty line, and runs the command once it has read one."""
    return ["sh", "-c", 'echo; read _; exec "$@"', "-", *command]


def probe(verb: str, *arguments: Word) -> list[Word]:
    return [sys.executable, SOURCES / "probe.py", verb, *arguments]


@pytest.fixture(scope="session")
def programs(tmp_path_factory: pytest.TempPathFactory) -> Downloaders:
    """As `download` has them, but in a folder that every user may read."""
    folder = tmp_path_factory.mktemp("programs") / "open"
    folder.mkdir()
    return Downloaders(folder)


@pytest.fixture
def laptop(tmp_path: Path, authority: Authority, programs: Downloaders) -> Iterator[Laptop]:
    if os.geteuid() != 0:
        pytest.skip("namespaces with two users need root")
    with ExitStack() as stack:
        yield Laptop(stack, tmp_path, authority, programs.folder)
