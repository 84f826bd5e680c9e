"""A `fetchgate mcp --url` process, and an MCP client on its stdin and stdout."""

import json
import subprocess
import threading
from collections.abc import Iterable, Sequence
from typing import Any

from proxybench.failure import Failure

from .mcp_server import PROTOCOL_VERSION, URL
from .setting import Setting


class Relay:
    def __init__(self, setting: Setting) -> None:
        command = [setting.binary, "mcp", "--state-dir", str(setting.state), "--url", URL]
        self.log = setting.folder / "output.txt"
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log
            )
        assert self.process.stdin and self.process.stdout
        self.input, self.output = self.process.stdin, self.process.stdout

    def initialize(self) -> None:
        client = {"name": "hostilebench", "version": "1"}
        params = {"protocolVersion": PROTOCOL_VERSION, "capabilities": {}, "clientInfo": client}
        self.write([message(id="start", method="initialize", params=params)])
        if "result" not in (answer := self.read()):
            raise Failure(f"initialize got {answer}")
        self.write([message(method="notifications/initialized")])

    def call_at_once(self, tool: str, contents: Sequence[Sequence[bytes]]) -> dict[int, Any]:
        """Makes a call for each of `contents`, whose position is its id, and returns the answers.

        A content is the pieces of a string that needs no escapes in JSON.
        """

        def write_calls() -> None:
            for number, content in enumerate(contents):
                params = {"name": tool, "arguments": {"content": "@"}}
                before, after = message(id=number, method="tools/call", params=params).split(b"@")
                self.write([before, *content, after])

        # A relay that makes calls wait may stop reading them until we read its answers.
        threading.Thread(target=write_calls, daemon=True).start()
        answers = [self.read() for _ in contents]
        return {answer.get("id"): answer for answer in answers}

    def write(self, pieces: Iterable[bytes]) -> None:
        self.input.writelines(pieces)
        self.input.flush()

    def read(self) -> Any:
        if not (line := self.output.readline()):
            raise Failure(f"the relay closed its output: {self.log.read_text()[-200:]}")
        return json.loads(line)


def message(**members: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **members}).encode() + b"\n"
