"""huggingface_hub, and a hub that describes a file in a redirect to its CDN."""

import json
import random

from harness.origin import Exchange, Origin
from harness.ranges import RangedFile

from .job import MIB, Job, Result, Shell

COMMIT = "0123456789" * 4
FILES = "/acme/model/resolve"


def jobs(origin: Origin) -> dict[str, Job]:
    weights = RangedFile(random.Random("hub").randbytes(24 * MIB))
    _serve(origin, weights)

    def hub(shell: Shell, *arguments: str) -> Result:
        settings = {
            "HF_ENDPOINT": origin.url("", "hub.hosts.test"),
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_UPDATE_CHECK": "1",
            "HF_HUB_DISABLE_XET": "1",
        }
        return dict(json.loads(shell.script("hub.py", *arguments, **settings)))

    def download(shell: Shell, name: str) -> Result:
        return hub(shell, "download", name) | {
            "saved": shell.sha256(f"cache/*/snapshots/{COMMIT}/{name}"),
            "resumed": any("Range" in each.headers for each in origin.requests),
        }

    saved = {"commit": COMMIT, "blob": weights.sha256, "saved": weights.sha256}
    return {
        "hub": Job(lambda shell: download(shell, "steady.bin"), saved | {"resumed": False}),
        "hub-resume": Job(lambda shell: download(shell, "flaky.bin"), saved | {"resumed": True}),
        "hub-missing": Job(
            lambda shell: hub(shell, "look_for", "missing.bin"),
            {"exists": False, "raised": "RemoteEntryNotFoundError"},
        ),
    }


def _serve(origin: Origin, weights: RangedFile) -> None:
    size = len(weights.content)

    def resolve(exchange: Exchange) -> None:
        link = origin.url(f"/blobs/{exchange.path.rpartition('/')[2]}?sig=abc", "cdn.hosts.test")
        facts = {"X-Linked-Etag": f'"{weights.sha256}"', "X-Linked-Size": str(size)}
        exchange.redirect(link, headers=facts | {"X-Repo-Commit": COMMIT})

    def missing(exchange: Exchange) -> None:
        facts = {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT}
        exchange.reply(b"Entry not found", "text/plain", 404, facts)

    def break_off_unless_resumed(exchange: Exchange) -> None:
        if exchange.command == "HEAD" or "Range" in exchange.headers:
            return weights(exchange)
        exchange.begin(weights.headers | {"Content-Length": str(size)})
        # The client writes 10 MiB at a time, and resumes after the last block that it wrote.
        exchange.wfile.write(weights.content[: 18 * MIB])
        exchange.close_connection = True

    for revision in ("main", COMMIT):
        origin.routes[f"{FILES}/{revision}/steady.bin"] = resolve
        origin.routes[f"{FILES}/{revision}/flaky.bin"] = resolve
        origin.routes[f"{FILES}/{revision}/missing.bin"] = missing
    origin.routes["/blobs/steady.bin"] = weights
    origin.routes["/blobs/flaky.bin"] = break_off_unless_resumed
