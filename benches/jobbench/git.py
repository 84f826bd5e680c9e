"""A repository of source and a few binary files, packed as a forge would keep it."""

import random
import subprocess
from pathlib import Path

from harness.gate import bare_environment
from jobs.git import COMMIT
from proxybench.rig import DOMAIN, KIB, MIB

from .job import Job, digests, put, source


def clone(files: Path) -> Job:
    chance, folder = random.Random("git"), files / "git/project"
    content = {f"src/{n % 40}/{n}.js": source(chance, 16 * KIB) for n in range(1000)}
    content |= {f"assets/{n}.bin": chance.randbytes(MIB) for n in range(26)}
    for name, data in content.items():
        put(folder / name, data)
    for words in (["init", "--initial-branch=main"], ["add", "."], COMMIT, ["repack", "-adbq"]):
        subprocess.check_output(["git", *words], cwd=folder, env=bare_environment(folder))
    command = ["git", "clone", f"https://git.{DOMAIN}/git/project"]
    return Job("git clone, 30 MiB", [*command], digests("project", content))
