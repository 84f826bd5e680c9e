"""The repository, and commands run in it."""

import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
CROSS = ROOT / "tests/packaging/cross"


def output(*command: str | Path, cwd: Path = ROOT, input: str = "") -> str:
    """The stdout of a command that must succeed. A failed test shows its stderr."""
    done = subprocess.run(command, cwd=cwd, input=input, stdout=subprocess.PIPE, text=True)
    assert done.returncode == 0, f"{command} exited with {done.returncode}\n{done.stdout}"
    return done.stdout


def files(*patterns: str) -> list[Path]:
    """What a commit of everything would hold, relative to ROOT."""
    listed = output("git", "ls-files", "-z", "-co", "--exclude-standard", "--", *patterns)
    return [Path(name) for name in listed.split("\0") if (ROOT / name).is_file()]


def copy(names: list[Path], folder: Path) -> Path:
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    return folder
