#!/usr/bin/env python3
"""What `fetchgate mcp` adds to a direct connection. Prints two tables; needs Linux.

benches/relay.py [BINARY]    default: $FETCHGATE, or target/release/fetchgate
"""

import base64
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

SERVER = [sys.executable, __file__, "--serve"]
CALLS = 5000
FILE_SIZE = 50_000_000
# The relay asks for this list before it expands a handle.
TOOLS = {
    "tools": [
        {"name": name, "inputSchema": {"type": "object"}}
        for name in ("measure", "prose", "mixed", "nested", "blob")
    ]
}


def serve() -> None:
    """A server that does next to nothing, so that the relay's share shows."""
    for line in sys.stdin.buffer:
        call = json.loads(line)
        if call["method"] == "tools/list":
            result = TOOLS
        else:
            result = run_tool(call["params"]["name"], call["params"]["arguments"])
        print(json.dumps({"jsonrpc": "2.0", "id": call["id"], "result": result}), flush=True)


def run_tool(name: str, arguments: dict[str, str]) -> dict[str, Any]:
    if name == "measure":
        return text_result(str(len(arguments["content"])))
    if name == "prose":
        return text_result("many words " * (FILE_SIZE // 11))
    if name == "mixed":
        return text_result(json.dumps(["many words " * (FILE_SIZE // 11), random_pdf(2000)]))
    data = random_pdf(FILE_SIZE)
    if name == "nested":
        return text_result(json.dumps({"data": data}))
    return {"content": [{"type": "resource", "resource": {"uri": "file:///a.pdf", "blob": data}}]}


def random_pdf(size: int) -> str:
    return base64.b64encode(b"%PDF-1.7\n" + os.urandom(size - 9)).decode()


def text_result(text: str) -> dict[str, Any]:
    return {"content": [{"type": "text", "text": text}]}


class Peer:
    def __init__(self, process: subprocess.Popen[bytes]):
        assert process.stdin and process.stdout
        self.pid, self.input, self.output = process.pid, process.stdin, process.stdout

    def call(self, tool: str, content: str = "") -> str:
        """The text of the result's first block."""
        params = {"name": tool, "arguments": {"content": content}}
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        self.input.write(json.dumps(call).encode() + b"\n")
        self.input.flush()
        result = json.loads(self.output.readline())["result"]
        assert not result.get("isError"), result
        return str(result["content"][0]["text"])

    def time_call(self) -> float:
        """In microseconds."""
        start = time.perf_counter()
        assert self.call("measure", "hello") == "5"
        return (time.perf_counter() - start) * 1e6

    def peak_memory(self) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024


@contextmanager
def connect(prefix: list[str]) -> Iterator[Peer]:
    pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
    env = {name: value for name, value in os.environ.items() if not name.startswith("FETCHGATE")}
    with subprocess.Popen([*prefix, *SERVER], stdin=pipe, stdout=pipe, stderr=quiet, env=env) as it:
        yield Peer(it)


def print_latency(relay: list[str]) -> None:
    with connect([]) as direct, connect(relay) as relayed:
        # In turn, so that both see the same load. The first calls warm up.
        pairs = [(direct.time_call(), relayed.time_call()) for _ in range(CALLS + 200)][200:]
    print(f"| small call, of {CALLS} | direct | relayed | added |\n|---|---|---|---|")
    before, after = (statistics.quantiles(times, n=100) for times in zip(*pairs, strict=True))
    for name, at in (("median", 49), ("99th percentile", 98)):
        times = (before[at], after[at], after[at] - before[at])
        print(f"| {name} |", *(f"{micros:.0f} µs |" for micros in times))


def print_memory(relay: list[str]) -> None:
    def row(name: str, tool: str, content: str, size: int) -> str:
        with connect(relay) as peer:
            text, peak = peer.call(tool, content), peer.peak_memory()
        print(f"| {name} | {size / 1e6:.0f} MB | {peak / 1e6:.0f} MB | {peak / size:.2f} |")
        return text

    encoded = (FILE_SIZE + 2) // 3 * 4
    print("| large message | its size | relay's peak memory | ratio |\n|---|---|---|---|")
    handle = row("result with a blob", "blob", "", encoded)
    assert len(handle) == 40
    assert len(row("result with base64 in JSON in text", "nested", "", encoded)) < 100
    assert len(row("result with only prose", "prose", "", FILE_SIZE)) == FILE_SIZE // 11 * 11
    assert "ZmlsZT" in row(
        "result with prose and a small file in JSON in text", "mixed", "", FILE_SIZE
    )
    assert row("call with a handle, expanded", "measure", handle, encoded) == str(encoded)
    assert row("call with inline base64", "measure", "QUJD" * (encoded // 4), encoded) == str(
        encoded
    )


def main() -> None:
    built = str(Path(__file__).parent.parent / "target/release/fetchgate")
    binary = sys.argv[1] if sys.argv[1:] else os.environ.get("FETCHGATE", built)
    with TemporaryDirectory() as state:
        relay = [binary, "--state-dir", state, "mcp", "--"]
        print_latency(relay)
        print()
        print_memory(relay)
    print(f"\n{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    if sys.argv[1:] == ["--serve"]:
        serve()
    else:
        main()
