"""A message that would fill the store, and a store that is full of expired files."""

import base64
import json
import time
from contextlib import suppress
from pathlib import Path

from proxybench.rig import MIB

from .. import client
from ..attacker import Attack
from ..files import sha256
from ..origin import Origin, always
from ..outcome import Outcome
from ..setting import Setting

PART_SIZE = 50 * MIB
SECONDS_TO_CLEAN_UP = 5


def url_parts(setting: Setting) -> Attack:
    Origin.URL_PARTS.serve(setting.rig, always(bytes(PART_SIZE)))
    # Fewer would fit in the default of `bytes_per_document`.
    count = setting.scaled(100, at_least=21)
    parts = [{"url": f"https://{Origin.URL_PARTS.authority}/{number}"} for number in range(count)]
    body = json.dumps({"message": {"parts": parts}}).encode()

    def attack(outcome: Outcome) -> None:
        outcome.expect([client.post("/v1/ingest", body).code], ["request_too_large"])
        deadline = time.monotonic() + SECONDS_TO_CLEAN_UP
        while (left := leftovers(setting)) and time.monotonic() < deadline:
            time.sleep(0.5)
        outcome.require(not left, f"{left} objects left in the store")

    return attack


def leftovers(setting: Setting) -> int:
    """Among other cases' files, those of `url_parts` are known by their size."""
    blobs = list(setting.store.glob("blobs/*"))
    if setting.together:
        return sum(size_of(blob) == PART_SIZE for blob in blobs)
    return len(blobs) + len(list(setting.store.glob("records/*")))


def size_of(blob: Path) -> int | None:
    with suppress(FileNotFoundError):
        return blob.stat().st_size
    return None


def expired_files(setting: Setting) -> Attack:
    write_expired_store(setting.store, setting.scaled(100_000))

    def attack(outcome: Outcome) -> None:
        outcome.expect_soon(client.post("/v1/files", b"the first file"), ["201"], seconds=1)

    return attack


def write_expired_store(store: Path, count: int) -> None:
    """In the format of docs/store.md. A daemon would sweep such files while it stored them."""
    for folder in ("blobs", "records"):
        (store / folder).mkdir(parents=True)
    (store / "format.json").write_text('{"version":1}')
    content, expiry = b"expired", int(time.time()) - 3600
    common = {
        "owner": None,
        "filename": None,
        "mediaType": "text/plain",
        "charset": None,
        "size": len(content),
        "sha256": sha256(content),
        "expiresAt": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(expiry)),
    }
    for number in range(count):
        file_id = base64.b32encode(number.to_bytes(16, "little")).decode().lower()[:25]
        blob = f"blobs/{expiry}-{file_id}-00000000"
        (store / blob).write_bytes(content)
        record = common | {"id": file_id, "blob": blob}
        (store / f"records/{file_id}.json").write_text(json.dumps(record))
