"""A CONNECT proxy that only copies bytes, and only to loopback.

Through it a client has its own TLS session with the origin, as it would with no proxy. Unlike a
hosts file, it makes `.test` names work without root.
"""

import socket
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any


class Forwarder(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"


class _Handler(BaseHTTPRequestHandler):
    def do_CONNECT(self) -> None:
        host, _, port = self.path.rpartition(":")
        if not host.endswith(".test") and host != "127.0.0.1":
            return self.send_error(403)
        with socket.create_connection(("127.0.0.1", int(port))) as origin:
            self.send_response(200)
            self.end_headers()
            sending = Thread(target=_copy, args=[self.connection, origin], daemon=True)
            sending.start()
            _copy(origin, self.connection)
            sending.join()

    def log_message(self, format: str, *args: Any) -> None:
        """The origin logs each request."""


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while block := source.recv(1 << 18):
            sink.sendall(block)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
