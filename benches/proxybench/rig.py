"""What every case shares: a folder, a CA, the name server, and the origin with its files."""

import hashlib
import itertools
import random
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import dns
from .server import Server

KIB = 1024
MIB = 1024 * KIB
DOMAIN = "bench.test"
HOST = f"files.{DOMAIN}"
TEMPLATES = Path(__file__).parent.parent / "config"


@dataclass(frozen=True)
class File:
    path: str
    size: int
    sha256: str


@dataclass(frozen=True)
class Options:
    binary: str
    proxies: list[str]
    rounds: int
    seconds: float


class Rig:
    def __init__(self, folder: Path, options: Options) -> None:
        self.folder = folder
        self.options = options
        self.ports = itertools.count(3128)
        self.files: dict[int, File] = {}

    def file(self, size: int) -> File:
        """Puts `size` bytes of noise on the origin."""
        if size not in self.files:
            block = random.Random(size).randbytes(min(size, MIB))
            digest = hashlib.sha256()
            with (self.folder / "files" / str(size)).open("wb") as file:
                for _ in range(size // len(block)):
                    file.write(block)
                    digest.update(block)
            self.files[size] = File(f"/{size}", size, digest.hexdigest())
        return self.files[size]

    def configure(self, template: str, folder: Path, **values: object) -> str:
        return configure(template, folder, rig=self.folder, **values)


def configure(template: str, folder: Path, **values: object) -> str:
    """Fills in a file of benches/config, and says where it went."""
    values |= {"folder": folder}
    text = (TEMPLATES / template).read_text()
    folder.mkdir(exist_ok=True)
    path = folder / template
    path.write_text(re.sub(r"\{\{(\w+)\}\}", lambda name: str(values[name[1]]), text))
    return str(path)


@contextmanager
def start(options: Options) -> Iterator[Rig]:
    # /tmp is often in memory, where the spool and the store's fsync would cost nothing.
    with tempfile.TemporaryDirectory(prefix="fetchgate-bench-", dir="/var/tmp") as name:
        rig = Rig(Path(name), options)
        (rig.folder / "files").mkdir()
        make_certificates(rig.folder)
        dns.start()
        folder = rig.folder / "origin"
        config = rig.configure("origin.conf", folder, port=443)
        origin = Server(["nginx", "-e", "stderr", "-c", config], folder, 443)
        try:
            yield rig
        finally:
            origin.stop()


def make_certificates(folder: Path) -> None:
    def make(name: str, arguments: str) -> None:
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 7"
            f" -subj /CN={name} -keyout {name}.key -out {name}.pem {arguments}"
        )
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)

    make("ca", "-addext basicConstraints=critical,CA:TRUE -addext keyUsage=keyCertSign")
    make("origin", f"-CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:*.{DOMAIN}")
