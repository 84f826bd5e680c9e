"""Many large calls or results at once, through the MCP relay."""

import base64
import json
import subprocess
import textwrap
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from proxybench.rig import KIB, MIB

from .. import mcp_server
from ..attacker import Attack
from ..files import File, distinct_files, sha256
from ..outcome import Outcome
from ..relay import Relay
from ..setting import Setting

CALLS = 100
FILE_SIZE = 20 * MIB
# A tool that answered at once would keep the calls from overlapping.
TOOL_SECONDS = 1


def calls_with_handle(setting: Setting, relay: Relay) -> Attack:
    [file] = distinct_files(1, file_size(setting))
    path = setting.folder / "file.pdf"
    path.write_bytes(base64.b64decode(b"".join(file.base64)))
    put = [setting.binary, "put", "--state-dir", str(setting.state), str(path)]
    handle = json.loads(subprocess.run(put, check=True, capture_output=True).stdout)["handle"]
    mcp_server.serve(digest_tool)
    contents = [[handle.encode()]] * call_count(setting)
    return calling(relay, contents, lambda _, text: text == file.sha256)


def inline_calls(setting: Setting, relay: Relay) -> Attack:
    files = distinct_files(call_count(setting), file_size(setting))
    mcp_server.serve(digest_tool)
    contents = [file.base64 for file in files]
    return calling(relay, contents, lambda number, text: text == files[number].sha256)


def digest_tool(_: int, content: str) -> list[bytes]:
    digest = sha256(base64.b64decode(content))
    time.sleep(TOOL_SECONDS)
    return [json.dumps({"type": "text", "text": digest}).encode()]


def results(setting: Setting, relay: Relay) -> Attack:
    files = distinct_files(call_count(setting), file_size(setting))
    all_called = threading.Barrier(len(files), timeout=5)

    def file_tool(number: int, _: str) -> list[bytes]:
        # A relay that makes some calls wait never lets all of them arrive.
        with suppress(threading.BrokenBarrierError):
            all_called.wait()
        opening = b'{"type":"resource","resource":{"uri":"file:///a.pdf","blob":"'
        return [opening, *files[number].base64, b'"}}']

    mcp_server.serve(file_tool)
    contents = [[b"any"]] * len(files)
    return calling(relay, contents, lambda number, text: is_stored(setting, text, files[number]))


def is_stored(setting: Setting, handle: str, file: File) -> bool:
    """Goes by the store's record. Reading every file back would add seconds to the time."""
    with suppress(ValueError, OSError):
        file_id = base64.b64decode(handle).decode().removeprefix("file:")
        record = json.loads((setting.store / f"records/{file_id}.json").read_text())
        size = (setting.store / record["blob"]).stat().st_size
        return bool((record["sha256"], size) == (file.sha256, file.size))
    return False


def calling(
    relay: Relay, contents: Sequence[Sequence[bytes]], is_right: Callable[[int, str], bool]
) -> Attack:
    """`is_right` gets a call's id and the text that its result starts with."""

    def judge(number: int, answer: Any) -> str:
        if answer is None:
            return "lost"
        if "error" in answer:
            return f"error ({answer['error']['message']})"
        text = answer["result"]["content"][0].get("text", "")
        if answer["result"].get("isError"):
            return f"tool error ({textwrap.shorten(text, 70)})"
        return "answered" if is_right(number, text) else "wrong answer"

    def attack(outcome: Outcome) -> None:
        relay.initialize()
        answers = relay.call_at_once("tool", contents)
        outcome.expect((judge(n, answers.get(n)) for n in range(len(contents))), ["answered"])

    return attack


def call_count(setting: Setting) -> int:
    return setting.scaled(CALLS, at_least=2)


def file_size(setting: Setting) -> int:
    return setting.scaled(FILE_SIZE, at_least=64 * KIB)
