"""An HTTP/1.1 origin on loopback whose routes a test sets."""

import socket
import ssl
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import BaseServer
from threading import Thread
from typing import Any


class Exchange(BaseHTTPRequestHandler):
    """One request (`command`, `path`, `headers`, `body`) and the means to answer it."""

    protocol_version = "HTTP/1.1"
    server: "Origin"

    def reply(
        self,
        body: bytes,
        media_type: str = "application/octet-stream",
        status: int = 200,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        framing = {"Content-Type": media_type, "Content-Length": str(len(body))}
        self.begin({**framing, **(headers or {})}, status)
        if self.command != "HEAD":
            self.wfile.write(body)

    def redirect(
        self, location: str, status: int = 302, headers: Mapping[str, str] | None = None
    ) -> None:
        self.reply(b"", "text/plain", status, {"Location": location, **(headers or {})})

    def begin(self, headers: Mapping[str, str], status: int = 200) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def chunk(self, data: bytes) -> None:
        """An empty chunk ends the body."""
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def do_GET(self) -> None:
        self.body = self.read_body()
        self.server.requests.append(Request(self))
        route = self.server.routes.get(self.path.partition("?")[0], self.server.otherwise)
        if route:
            route(self)
        else:
            self.reply(b"no such route", "text/plain", 404)

    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

    def read_body(self) -> bytes:
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def log_message(self, format: str, *args: Any) -> None:
        print("origin:", format % args, file=sys.stderr)


class Request:
    """A copy, since one Exchange serves every request on its connection."""

    def __init__(self, exchange: Exchange):
        self.method, self.path = exchange.command, exchange.path
        self.headers, self.body = exchange.headers, exchange.body


class Origin(ThreadingHTTPServer):
    """`routes` maps a path to its handler. `requests` and `connections` say what arrived."""

    def __init__(self, tls: ssl.SSLContext | None, listener: socket.socket | None = None):
        super().__init__(("127.0.0.1", 0), Exchange, bind_and_activate=False)
        self.socket.close()
        self.socket = listener or socket.create_server(("127.0.0.1", 0))
        self.port: int = self.socket.getsockname()[1]
        self.tls = tls
        self.routes: dict[str, Callable[[Exchange], None]] = {}
        self.otherwise: Callable[[Exchange], None] | None = None  # for a path with no route
        self.requests: list[Request] = []
        self.connections = 0

    def url(self, path: str = "", host: str = "files.test") -> str:
        return f"{'https' if self.tls else 'http'}://{host}:{self.port}{path}"

    def file(self, path: str, body: bytes, media_type: str = "application/octet-stream") -> str:
        """Serves `body` at `path`, and returns its URL."""
        self.routes[path] = lambda exchange: exchange.reply(body, media_type)
        return self.url(path)

    def finish_request(self, request: Any, client_address: Any) -> None:
        self.connections += 1
        try:
            with self.tls.wrap_socket(request, server_side=True) if self.tls else request as stream:
                super().finish_request(stream, client_address)
        except OSError as error:
            print("origin:", error, file=sys.stderr)


@contextmanager
def serving[Server: BaseServer](server: Server) -> Iterator[Server]:
    with server:
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
