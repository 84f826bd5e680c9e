"""The origins' names and ports, and a TLS server for any of them."""

import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from pathlib import Path

from proxybench.rig import DOMAIN, KIB

Handler = Callable[[ssl.SSLSocket], None]
NO_APPLICATION_PROTOCOL = bytes.fromhex("15 0303 0002 02 78")


class Origin(Enum):
    """Every name resolves to one address, so each server needs a port of its own."""

    ORDINARY = 8001
    EVENTS = 8002
    BOMB = 8003
    EARLY_HINTS = 8004
    BROTLI_WINDOWS = 8005
    BROTLI_HEADS = 8006
    UNREAD_STREAMS = 8007
    URL_PARTS = 8008
    FOUR_URLS = 8009
    FULL_STORE = 8010
    EMPTY_ARTIFACTS = 8011
    FULL_SPOOL = 8012
    STALLED_URLS = 8013
    EMPTY_POSTS = 8014

    @property
    def host(self) -> str:
        return f"{self.name.lower().replace('_', '-')}.{DOMAIN}"

    @property
    def port(self) -> int:
        return self.value

    @property
    def authority(self) -> str:
        return f"{self.host}:{self.port}"

    def url(self, path: str = "/", alias: str = "") -> str:
        """With an `alias`, fetchgate takes it for another origin."""
        return f"https://{alias and f'{alias}-'}{self.authority}{path}"

    def serve(self, rig: Path, handler: Handler, protocol: str = "http/1.1") -> None:
        """Gives each connection a thread, until the process ends."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(rig / "origin.pem", rig / "origin.key")
        context.set_alpn_protocols([protocol])
        listener = socket.create_server(("127.0.0.1", self.port), backlog=1024)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Hundreds of stalled connections with the default buffer would use up the kernel's
        # memory for TCP, and that would slow the bystanders whatever fetchgate did.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 128 * KIB)

        def converse(plain: socket.socket) -> None:
            # Python would go on with no protocol, where a strict server declines.
            if protocol == "h2" and b"\x02h2\x08" not in plain.recv(16 * KIB, socket.MSG_PEEK):
                with plain:
                    plain.recv(16 * KIB)
                    plain.sendall(NO_APPLICATION_PROTOCOL)
                return
            # fetchgate is meant to hang up on most of these origins.
            with suppress(OSError), context.wrap_socket(plain, server_side=True) as connection:
                handler(connection)

        def accept() -> None:
            while True:
                threading.Thread(target=converse, args=[listener.accept()[0]], daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()


def read_request(connection: ssl.SSLSocket) -> str:
    """Reads the head of a GET, and returns its path."""
    received = b""
    while not received.endswith(b"\r\n\r\n"):
        if not (block := connection.recv(4096)):
            raise ConnectionResetError
        received += block
    return received.split()[1].decode()


def head(*headers: str) -> bytes:
    return "\r\n".join(["HTTP/1.1 200 OK", *headers, "", ""]).encode()


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def send_file(connection: ssl.SSLSocket, body: bytes, *headers: str) -> None:
    connection.sendall(head(f"Content-Length: {len(body)}", *headers))
    connection.sendall(body)


def always(body: bytes, *headers: str) -> Handler:
    """Answers every request with the same file."""

    def handler(connection: ssl.SSLSocket) -> None:
        while read_request(connection):
            send_file(connection, body, *headers)

    return handler
