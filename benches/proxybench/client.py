"""A client for what hey cannot do: verify certificates and digests, and hold connections."""

import hashlib
import re
import socket
import ssl
import subprocess
from collections.abc import Sequence
from functools import cache
from http.client import HTTPResponse
from pathlib import Path

from .failure import Failure
from .proxies import Proxy
from .rig import HOST, File
from .server import PATIENCE

CIPHER = "TLS_AES_128_GCM_SHA256"
AT_ONCE = 32


def dial(proxy: Proxy) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", proxy.port), PATIENCE)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def connect(proxy: Proxy, host: str = HOST, alpn: str | None = None) -> ssl.SSLSocket:
    """TLS to the origin by way of the proxy."""
    plain = dial(proxy)
    if proxy.takes_connect:
        send(plain, f"CONNECT {host}:443", f"{host}:443")
        with HTTPResponse(plain) as response:
            begin(response, 200)
    connection = trusting(proxy.ca, alpn).wrap_socket(plain, server_hostname=host)
    if (cipher := connection.cipher()) is None or cipher[0] != CIPHER:
        raise Failure(f"{proxy.name} chose {cipher}, where the others use {CIPHER}")
    if connection.selected_alpn_protocol() != alpn:
        raise Failure(f"{proxy.name} does not speak {alpn}")
    return connection


def key_exchange(proxy: Proxy) -> str:
    """The group that the proxy picks from OpenSSL's usual offer. Python cannot tell."""
    address = f"127.0.0.1:{proxy.port}"
    route = ["-proxy", address, f"{HOST}:443"] if proxy.takes_connect else [address]
    command = ["openssl", "s_client", "-brief", "-servername", HOST, *route]
    done = subprocess.run(command, input="", capture_output=True, text=True, timeout=PATIENCE)
    if not (group := re.search(r"(?:Temp Key|group): (?:ECDH, )?(\w+)", done.stderr)):
        raise Failure(f"no handshake with {proxy.name}:\n{done.stderr}")
    return group[1]


def download(proxy: Proxy, connections: Sequence[ssl.SSLSocket], file: File) -> None:
    """Once on each connection, all at the same time."""
    for connection in connections:
        send(connection, f"GET {file.path}", str(connection.server_hostname))
    for connection in connections:
        if hashlib.sha256(receive(connection, 200)).hexdigest() != file.sha256:
            raise Failure(f"{proxy.name} delivered the wrong bytes for {file.path}")
        proxy.bytes_due += file.size


def visit(proxy: Proxy, file: File, host: str = HOST) -> None:
    """One download on a connection of its own."""
    with connect(proxy, host) as connection:
        download(proxy, [connection], file)


def send(
    connection: socket.socket, request: str, host: str, *headers: str, body: bytes = b""
) -> None:
    lines = [f"{request} HTTP/1.1", f"Host: {host}", *headers]
    if body:
        lines.append(f"Content-Length: {len(body)}")
    connection.sendall("\r\n".join([*lines, "", ""]).encode() + body)


def receive(connection: socket.socket, status: int) -> bytes:
    with HTTPResponse(connection) as response:
        begin(response, status)
        return response.read()


def begin(response: HTTPResponse, status: int) -> None:
    response.begin()
    if response.status != status:
        raise Failure(f"expected {status}, got {response.status}: {response.read(500)!r}")


@cache
def trusting(ca: Path, alpn: str | None = None) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca)
    context.set_alpn_protocols([alpn] if alpn else [])
    return context
