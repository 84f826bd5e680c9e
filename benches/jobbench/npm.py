"""200 packages in a tree seven deep, most of them small, some needed by several others."""

import base64
import gzip
import hashlib
import json
import random
from itertools import pairwise
from pathlib import Path

from jobs.archives import tar_gz
from proxybench.rig import DOMAIN

from .job import Job, digests, put, source

HOST = f"https://registry.{DOMAIN}"
PACKAGES_AT_DEPTH = [12, 45, 60, 45, 24, 10, 4]


def install(files: Path) -> Job:
    chance = random.Random("npm")
    levels = [
        [f"p{depth}-{n}" for n in range(size)] for depth, size in enumerate(PACKAGES_AT_DEPTH)
    ]
    needs: dict[str, list[str]] = {name: [] for level in levels for name in level}
    for above, level in pairwise(levels):
        for name in level:
            for parent in chance.sample(above, chance.choice([1, 1, 2, 3])):
                needs[parent].append(name)
    expected: dict[str, str] = {}
    for name, needed in needs.items():
        expected |= digests(f"node_modules/{name}", publish(files, chance, name, needed))
    flags = [f"--registry={HOST}/npm/", "--prefix=.", "--no-audit", "--no-update-notifier"]
    return Job(
        f"npm install, {len(needs)} packages", ["npm", "install", *flags, *levels[0]], expected
    )


def publish(files: Path, chance: random.Random, name: str, needed: list[str]) -> dict[str, bytes]:
    """The median package has 7 files, 40 KB and 20 versions. The largest have megabytes."""
    manifest = {"name": name, "version": "1.0.0", "dependencies": dict.fromkeys(needed, "^1.0.0")}
    size = chance.lognormvariate(10.6, 1.6)
    count = 1 + int(size**0.5 / 35)
    content = {f"lib/{n}.js": source(chance, int(size / count)) for n in range(count)}
    content["package.json"] = json.dumps(manifest).encode()
    tarball, path = tar_gz("package", content), f"tarballs/{name}-1.0.0.tgz"
    put(files / path, tarball)

    def release(version: str, digest: bytes) -> dict[str, object]:
        integrity = f"sha512-{base64.b64encode(digest).decode()}"
        dist = {"tarball": f"{HOST}/{path}", "integrity": integrity}
        return {
            **manifest,
            "version": version,
            "dist": dist,
            "readme": source(chance, 900).decode(),
        }

    old = [f"0.{n}.0" for n in range(int(chance.lognormvariate(3, 1)))]
    versions = {version: release(version, chance.randbytes(64)) for version in old}
    versions["1.0.0"] = release("1.0.0", hashlib.sha512(tarball).digest())
    listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    put(files / f"npm/{name}.gz", gzip.compress(json.dumps(listing).encode()))
    return content
