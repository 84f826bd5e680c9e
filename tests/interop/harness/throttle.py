"""A TCP forwarder on loopback that sends slowly, as over a poor uplink."""

import socket
import time
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread


class Throttle(ThreadingTCPServer):
    """Forwards to the loopback port `target`, at most `rate` bytes a second on each connection."""

    daemon_threads = True

    def __init__(self, target: int, rate: int):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target, self.rate, self.port = target, rate, self.socket.getsockname()[1]


class _Handler(BaseRequestHandler):
    server: Throttle

    def handle(self) -> None:
        with socket.create_connection(("127.0.0.1", self.server.target)) as target:
            Thread(target=_copy, args=[target, self.request, float("inf")], daemon=True).start()
            _copy(self.request, target, self.server.rate)


def _copy(source: socket.socket, sink: socket.socket, rate: float) -> None:
    with suppress(OSError):
        while block := source.recv(16384):
            sink.sendall(block)
            time.sleep(len(block) / rate)
        sink.shutdown(socket.SHUT_WR)
