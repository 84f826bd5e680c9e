#!/usr/bin/env python3
"""What isolation adds to `fetchgate run`. Prints a table; needs Linux, curl and openssl.

benches/isolate.py [BINARY]    default: $FETCHGATE, or target/release/fetchgate
"""

import os
import random
import resource
import socket
import ssl
import statistics
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import NamedTuple

from proxybench import dns
from proxybench.rig import HOST, MIB, TEMPLATES, make_certificates

STARTS, DOWNLOADS = 100, 45
BLOCK, BLOCKS = random.Random(0).randbytes(MIB), 64
POLICY = """
state_dir = "state"
[policy]
allow_networks = ["127.0.0.1/32"]
ports = [{port}]
max_size = "1GiB"
[dns]
servers = ["127.0.0.1:{dns_port}"]
[tls]
extra_roots = ["ca.pem"]
"""


class Cost(NamedTuple):
    """In milliseconds. `cpu` is that of fetchgate and all its children, but not the origin's."""

    wall: float
    cpu: float


class Origin(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (BLOCKS * MIB))
        for _ in range(BLOCKS):
            self.wfile.write(BLOCK)


def serve(folder: Path) -> str:
    """Starts an origin and a name server, and writes a policy for them. Returns the file's URL."""
    # The system's settings would make the origin's certificate a CA's.
    os.environ["OPENSSL_CONF"] = str(TEMPLATES / "openssl.cnf")
    make_certificates(folder)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "origin.pem", folder / "origin.key")
    origin = HTTPServer(("127.0.0.1", 0), Origin)
    origin.socket = tls.wrap_socket(origin.socket, server_side=True)
    names = socket.socket(type=socket.SOCK_DGRAM)
    names.bind(("127.0.0.1", 0))
    Thread(target=origin.serve_forever, daemon=True).start()
    Thread(target=dns.serve, args=[names, dns.answer], daemon=True).start()
    policy = POLICY.format(port=origin.server_port, dns_port=names.getsockname()[1])
    (folder / "fetchgate.toml").write_text(policy)
    return f"https://{HOST}:{origin.server_port}/file"


def cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cost(command: list[str]) -> Cost:
    wall, cpu = time.perf_counter(), cpu_of_children()
    subprocess.run(command, env={"PATH": os.environ["PATH"]}, stdout=subprocess.DEVNULL, check=True)
    return Cost((time.perf_counter() - wall) * 1e3, (cpu_of_children() - cpu) * 1e3)


def medians(rounds: int, *commands: list[str]) -> list[Cost]:
    """In turn, so that all see the same load. The first round warms up."""
    costs = [[cost(command) for command in commands] for _ in range(rounds + 1)][1:]
    return [
        Cost(statistics.median(it.wall for it in runs), statistics.median(it.cpu for it in runs))
        for runs in zip(*costs, strict=True)
    ]


def print_table(run: list[str], url: str) -> None:
    def row(name: str, before: float, after: float, change: str, target: str) -> None:
        print(f"| {name} | {before:.1f} ms | {after:.1f} ms | {change} | {target} |")

    plain, isolated = [*run, "--no-isolate", "--"], [*run, "--isolate", "--"]
    print("| median | plain | isolated | change | target |\n|---|---|---|---|---|")
    before, after = (it.wall for it in medians(STARTS, [*plain, "true"], [*isolated, "true"]))
    row(f"start and exit, of {STARTS}", before, after, f"{after - before:+.1f} ms", "under 30 ms")

    curl = ["curl", "--silent", "--show-error", "--fail", url]
    commands = [*plain, *curl], [*isolated, *curl], [*isolated, "env", "-i", *curl]
    base, *others = medians(DOWNLOADS, *commands)
    for way, other in zip(("with proxy variables", "captured"), others, strict=True):
        for measure, before, after in zip(("wall time", "CPU"), base, other, strict=True):
            name = f"{BLOCKS} MiB {way}, {measure}, of {DOWNLOADS}"
            row(name, before, after, f"{after / before:.2f} times", "at most 1.1")


def main() -> None:
    built = str(Path(__file__).parent.parent / "target/release/fetchgate")
    binary = sys.argv[1] if sys.argv[1:] else os.environ.get("FETCHGATE", built)
    with TemporaryDirectory() as folder:
        url = serve(Path(folder))
        print_table([binary, "--config", f"{folder}/fetchgate.toml", "run", "--quiet"], url)
    print(f"\n{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
