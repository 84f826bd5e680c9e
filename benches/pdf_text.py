#!/usr/bin/env python3
"""Compares the words that `read_handle` gives for PDFs with those that `pdftotext` gives.

    benches/pdf_text.py FOLDER

It reads every PDF under FOLDER. A word is a run of letters and digits, and counts as often as it
occurs; order does not count. FETCHGATE names the binary; default: target/release/fetchgate.
"""

import argparse
import json
import os
import re
import subprocess
import unicodedata
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
OWN_LINES = re.compile(
    r"^(--- Page \d+ of \d+ ---|\[(No text was found|This page is damaged).*\])$", re.MULTILINE
)


class ToolError(Exception):
    pass


def call(server: subprocess.Popen[str], tool: str, **arguments: object) -> str:
    assert server.stdin and server.stdout
    params = {"name": tool, "arguments": arguments, "_meta": META}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    print(json.dumps(request), file=server.stdin, flush=True)
    result = json.loads(server.stdout.readline())["result"]
    text: str = result["content"][0]["text"]
    if result["isError"]:
        raise ToolError(text)
    return text


def read(server: subprocess.Popen[str], file: Path) -> str:
    handle, text = call(server, "load_file", path=str(file)), ""
    while True:
        answer = call(server, "read_handle", handle=handle, offset=len(text), limit=500_000)
        about, part = answer.split("\n\n", 1)
        text += part
        if "For more" not in about:
            return OWN_LINES.sub("", text)


def words(text: str) -> Counter[str]:
    # NFKC takes ligatures apart.
    return Counter(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text)))


def row(name: str, expected: int, given: int, shared: int) -> str:
    shares = (f"{shared / whole:.1%}" if whole else "" for whole in (expected, given))
    return f"| {name} | {expected} | {given} | {' | '.join(shares)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder.resolve()
    binary = os.environ.get("FETCHGATE", Path(__file__).parents[1] / "target/release/fetchgate")
    counts = []
    print("| file | pdftotext | read_handle | found | also in pdftotext |\n|---|---|---|---|---|")
    with TemporaryDirectory() as state:
        command = [binary, "--state-dir", state, "tools", "--dir", folder]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, encoding="utf-8") as server:
            for file in sorted(folder.rglob("*.pdf")):
                reference = subprocess.run(["pdftotext", file, "-"], stdout=pipe, check=False)
                expected, name = words(reference.stdout.decode()), file.name
                try:
                    given = words(read(server, file))
                except ToolError as error:
                    given, name = Counter(), f"{name} ({error})"
                counts.append((expected.total(), given.total(), (expected & given).total()))
                print(row(name, *counts[-1]))
    print(row("all", *(sum(count[column] for count in counts) for column in range(3))))


if __name__ == "__main__":
    main()
