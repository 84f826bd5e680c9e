"""A large wheel and five small ones. As on PyPI, files and metadata are on a second host."""

import random
import sys
from pathlib import Path
from zipfile import ZipFile

from jobs.job import sha256
from proxybench.rig import DOMAIN, HOST, KIB, MIB

from .job import Job, digest_of, digests, put, source


def install(files: Path) -> Job:
    chance, small = random.Random("pip"), [f"light{n}" for n in range(5)]
    expected = publish(files, "heavy", small, {"weights.bin": chance.randbytes(60 * MIB)})
    for name in small:
        expected |= publish(
            files, name, [], {f"m{n}.py": source(chance, 8 * KIB) for n in range(8)}
        )
    flags = [
        "--disable-pip-version-check",
        "--target=site",
        f"--index-url=https://pypi.{DOMAIN}/simple/",
    ]
    command = ["env", "PIP_CONFIG_FILE=/dev/null", sys.executable, "-m", "pip", "install"]
    return Job("pip install, 60 MiB wheel", [*command, *flags, "heavy"], expected)


def publish(files: Path, name: str, needed: list[str], content: dict[str, bytes]) -> dict[str, str]:
    wheel, about = files / f"{name}-1.0-py3-none-any.whl", f"{name}-1.0.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n".encode()
    metadata += "".join(f"Requires-Dist: {other}\n" for other in needed).encode()
    with ZipFile(wheel, "w") as archive:
        for path, data in content.items():
            archive.writestr(f"{name}/{path}", data)
        archive.writestr(f"{about}/METADATA", metadata)
        archive.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{about}/RECORD", "".join(f"{path},,\n" for path in archive.namelist()))
    put(files / f"{wheel.name}.metadata", metadata)
    url = f"https://{HOST}/{wheel.name}#sha256={digest_of(wheel)}"
    link = f'<a href="{url}" data-core-metadata="sha256={sha256(metadata)}">{wheel.name}</a>'
    put(files / f"simple/{name}/index.html", f"<!DOCTYPE html>{link}".encode())
    return digests(f"site/{name}", content)
