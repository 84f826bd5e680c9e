"""pip and uv, and an index whose one wheel is larger than the default `max_size`."""

import io
import random
import sys
from zipfile import ZipFile

from harness import tools
from harness.origin import Origin
from harness.ranges import RangedFile

from .job import MIB, Job, Result, Shell, sha256

WHEEL = "/packages/heavy-1.0-py3-none-any.whl"


def jobs(origin: Origin) -> dict[str, Job]:
    weights = random.Random("wheel").randbytes(60 * MIB)
    origin.routes[WHEEL] = wheel = RangedFile(_wheel(weights))
    link = f"{origin.url(WHEEL, 'wheels.hosts.test')}#sha256={wheel.sha256}"
    page = f'<!DOCTYPE html><a href="{link}">{WHEEL.rpartition("/")[2]}</a>'
    origin.file("/simple/heavy/", page.encode(), "text/html")
    index = origin.url("/simple/", "index.hosts.test")
    install = ["install", "--no-cache-dir", "--target=site", f"--index-url={index}", "heavy"]

    def pip(shell: Shell) -> Result:
        command = [sys.executable, "-m", "pip", "--disable-pip-version-check", *install]
        shell.run(*command, PIP_CONFIG_FILE="/dev/null")
        return {"installed": shell.sha256("site/heavy/weights.bin")}

    def uv(shell: Shell) -> Result:
        flags = ["--no-config", "--no-python-downloads", f"--python={sys.executable}"]
        shell.run(tools.program("python", "uv"), "pip", *install, *flags)
        return {
            "installed": shell.sha256("site/heavy/weights.bin"),
            "read metadata by range": any("Range" in each.headers for each in origin.requests),
        }

    installed = {"installed": sha256(weights)}
    return {
        "pip": Job(pip, installed),
        "uv": Job(uv, installed | {"read metadata by range": True}),
    }


def _wheel(weights: bytes) -> bytes:
    about = "heavy-1.0.dist-info"
    files: dict[str, str | bytes] = {
        "heavy/weights.bin": weights,
        f"{about}/METADATA": "Metadata-Version: 2.1\nName: heavy\nVersion: 1.0\n",
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{about}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{about}/RECORD"])
    packed = io.BytesIO()
    with ZipFile(packed, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()
