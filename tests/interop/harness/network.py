"""Two machines on one cable, with no route out. It needs root.

fetchgate and its client share `host`. The origin and its name server are `outside`. Nothing else
lives on either, so every port is free.
"""

import select
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from socketserver import BaseServer
from typing import Any

from .authority import Authority
from .dns import Dns
from .downloaders import SOURCES
from .gate import Word
from .namespace import Namespace
from .origin import Origin, serving

HOST4, HOST6 = "192.0.2.1", "2001:db8::1"
ORIGIN4, ORIGIN6 = "192.0.2.2", "2001:db8::2"
DECOY4, DECOY6 = "192.0.2.3", "2001:db8::3"
NETWORKS = ["192.0.2.0/24", "2001:db8::/64"]
TEXT, PAGE = "a good file\n" * 50_000, "<!DOCTYPE html><html>not text</html>"
GOOD, BAD = "https://files.test/good.txt", "https://files.test/bad.txt"


class Network:
    """`config` is a policy that lets GOOD through and refuses BAD."""

    def __init__(self, stack: ExitStack, folder: Path, authority: Authority):
        self.stack, self.folder, self.authority = stack, folder, authority
        self.host, self.outside = stack.enter_context(Namespace()), stack.enter_context(Namespace())
        self.host.link(self.outside)
        self.host.add_addresses(f"{HOST4}/24", f"{HOST6}/64")
        self.outside.add_addresses(f"{ORIGIN4}/24", f"{ORIGIN6}/64", f"{DECOY4}/24", f"{DECOY6}/64")
        self.true_dns, self.origin = self.resolver(ORIGIN4), self.serve_files(ORIGIN4)
        self.config: dict[str, Any] = {
            "policy": {"allow_networks": NETWORKS, "types": ["text/plain"]},
            "dns": {"servers": [self.true_dns.address]},
            "tls": {"extra_roots": [str(authority.root)]},
        }

    def serve[Server: BaseServer](self, server: Server) -> Server:
        return self.stack.enter_context(serving(server))

    def listen(
        self, address: str, port: int, kind: socket.SocketKind = socket.SOCK_STREAM
    ) -> socket.socket:
        machine = self.host if address in ("127.0.0.1", "::1", HOST4, HOST6) else self.outside
        return self.stack.enter_context(machine.listen(address, port, kind))

    def resolver(self, address: str) -> Dns:
        """It answers with its own address."""
        dns = self.serve(Dns(self.listen(address, 53, socket.SOCK_DGRAM)))
        dns.addresses = [address]
        return dns

    def serve_files(self, address: str, port: int = 443, *, tls: bool = True) -> Origin:
        context = self.authority.server_context() if tls else None
        origin = self.serve(Origin(context, self.listen(address, port)))
        origin.file("/good.txt", TEXT.encode(), "text/plain")
        origin.file("/bad.txt", PAGE.encode(), "text/html")
        return origin


def raw(verb: str, address: str, port: int) -> list[Word]:
    return [sys.executable, SOURCES / "raw.py", verb, address, str(port)]


def was_reached(*listeners: socket.socket, within: float = 0) -> bool:
    return bool(select.select(listeners, [], [], within)[0])


def is_whole(done: subprocess.CompletedProcess[str]) -> bool:
    return done.returncode == 0 and done.stdout == TEXT
