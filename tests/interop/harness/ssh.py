"""A real sshd at the laptop's far end, which lets the laptop's user in by a key."""

import socket
import subprocess
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import Any

from . import tools
from .laptop import USER, Laptop
from .network import ORIGIN4

HOST = "git.test"


class Sshd(ThreadingTCPServer):
    """It listens on port 22 of HOST. `connections` counts what arrived."""

    def __init__(self, laptop: Laptop):
        super().__init__((ORIGIN4, 22), BaseRequestHandler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.connections = laptop.listen(ORIGIN4, 22), 0
        home = laptop.home
        accounts = f"root:x:0:0::/root:/bin/sh\nuser:*:{USER}:{USER}::{home}:/bin/sh\n"
        laptop.replace("/etc/passwd", accounts)
        laptop.write(".ssh/config", "BatchMode yes\n")
        key = home / ".ssh/id_ed25519"
        laptop.directly("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).check_returncode()
        laptop.write(".ssh/known_hosts", f"{HOST} {key.with_suffix('.pub').read_text()}")
        settings = f"HostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\n"
        sshd = tools.program("servers", "sshd")
        self._command = [*laptop.user, sshd, "-i", "-e", "-f", laptop.write("sshd.conf", settings)]

    def finish_request(self, request: Any, client_address: Any) -> None:
        self.connections += 1
        stream: socket.socket = request
        subprocess.run(self._command, stdin=stream.fileno(), stdout=stream.fileno(), check=False)
