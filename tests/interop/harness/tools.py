"""Installs the pinned tools. Each file in pins/ is one environment, named by its first word:

    NAME.conda.txt          conda-forge specs, one a line; programs land in bin/
    NAME.requirements.txt   a virtual environment on the Python of python.conda.txt
    NAME.package.json       node_modules/, installed by the npm of node.conda.txt
    debian.txt              system packages, at the distribution's version

With no argument this installs all but those for a release and for tests/coding_agents, which are
installed on first use. With a NAME it prints that environment's folder.
It runs before anything is installed, so it needs only the standard library.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

PINS = Path(__file__).resolve().parent.parent / "pins"
USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("FETCHGATE_TOOLS") or USER_CACHE / "fetchgate-interop").resolve()
FOR_A_RELEASE = {"qemu", "release", "rust"}
FOR_CODING_AGENTS = {"coders", "workbench"}


def program(environment: str, name: str) -> Path:
    """Such as `program("node", "node")`."""
    return folder(environment) / "bin" / name


def folder(name: str) -> Path:
    """The environment's folder, installed if need be."""
    (pins,) = PINS.glob(f"{name}.*.*")
    install, base = INSTALLERS[pins.name.removeprefix(f"{name}.")]
    # Named by content, so that checkouts with different pins can share the cache.
    content = pins.read_bytes() + (folder(base).name.encode() if base else b"")
    target = CACHE / f"{name}-{hashlib.sha256(content).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(f"{target}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (target / ".installed").exists():
            print(f"installing {pins.name} in {target}", file=sys.stderr)
            shutil.rmtree(target, ignore_errors=True)
            install(pins, target)
            (target / ".installed").touch()
    return target


def install_conda(pins: Path, target: Path) -> None:
    if not shutil.which("micromamba"):
        sys.exit("the interop tests need micromamba on PATH, to install from conda-forge")
    channel = ["--override-channels", "--channel", "conda-forge"]
    call("micromamba", "create", "--quiet", "--yes", "--prefix", target, *channel, *lines(pins))


def install_python(pins: Path, target: Path) -> None:
    uv = (program("python", "uv"), "--quiet", "--no-python-downloads")
    call(*uv, "venv", "--python", program("python", "python"), target)
    call(*uv, "pip", "install", "--python", target, "--requirement", pins)


def install_node(pins: Path, target: Path) -> None:
    target.mkdir()
    shutil.copy(pins, target / "package.json")
    npm = (program("node", "node"), program("node", "npm"), "--loglevel=error")
    call(*npm, "install", "--prefix", target, "--ignore-scripts", "--no-audit", "--no-fund")


def install_debian(pins: Path) -> None:
    missing = [package for package in lines(pins) if not is_installed(package)]
    if missing:
        apt = [*(["sudo"] if os.geteuid() else []), "apt-get", "-qq"]
        call(*apt, "update")
        call(*apt, "install", "--no-install-recommends", *missing)


def is_installed(package: str) -> bool:
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}", package]
    return subprocess.run(query, capture_output=True, check=False).stdout == b"installed"


def lines(pins: Path) -> list[str]:
    stripped = (line.partition("#")[0].strip() for line in pins.read_text().splitlines())
    return [line for line in stripped if line]


def call(*command: str | Path) -> None:
    subprocess.run(command, stdout=sys.stderr, check=True)


# For each kind of pin file: its installer, and the environment that it is built with.
INSTALLERS = {
    "conda.txt": (install_conda, None),
    "requirements.txt": (install_python, "python"),
    "package.json": (install_node, "node"),
}

if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(folder(sys.argv[1]))
    else:
        install_debian(PINS / "debian.txt")
        names = {file.name.partition(".")[0] for file in PINS.glob("*.*.*")}
        for name in sorted(names - FOR_A_RELEASE - FOR_CODING_AGENTS):
            folder(name)
