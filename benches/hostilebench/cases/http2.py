"""An origin and clients that abuse HTTP/2."""

import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import RequestReceived, ResponseReceived, StreamReset
from h2.exceptions import ProtocolError

from proxybench.failure import Failure
from proxybench.rig import KIB, MIB

from .. import client
from ..attacker import Attack
from ..origin import Origin
from ..outcome import Outcome
from ..setting import Setting

CLIENTS = 4
UNREAD_SECONDS = 10
FILE_SIZE = 48 * MIB
FRAME = bytes(16 * KIB)


def early_hints(setting: Setting) -> Attack:
    """The origin repeats `103 Early Hints` and never gives a final answer."""
    has_begun = threading.Event()

    def repeat_hints(connection: ssl.SSLSocket) -> None:
        server = H2Connection(H2Configuration(client_side=False))
        server.initiate_connection()
        stream = await_request(connection, server)

        def hint() -> bytes:
            server.send_headers(stream, [(":status", "103"), ("link", "</a.css>; rel=preload")])
            return bytes(server.data_to_send())

        connection.sendall(hint())
        has_begun.set()
        # The first hint filled the header table, so every later one is the same few bytes.
        hints = hint() * 1000
        while True:
            connection.sendall(hints)

    Origin.EARLY_HINTS.serve(setting.rig, repeat_hints, "h2")

    def attack(outcome: Outcome) -> None:
        code = client.get(setting, Origin.EARLY_HINTS).code
        outcome.expect([code], ["upstream_protocol"])
        # An origin that broke down would earn the same code.
        outcome.require(code != "upstream_protocol" or has_begun.is_set(), "no hint was sent")

    return attack


def await_request(connection: ssl.SSLSocket, server: H2Connection) -> int:
    while block := connection.recv(64 * KIB):
        events = server.receive_data(block)
        connection.sendall(server.data_to_send())
        for event in events:
            if isinstance(event, RequestReceived) and event.stream_id:
                return int(event.stream_id)
    raise ConnectionResetError


def unread_streams(setting: Setting) -> Attack:
    """Clients ask for a large file on every stream that they may open, and take none of it."""
    Origin.UNREAD_STREAMS.serve(setting.rig, fill_windows, "h2")
    streams, seconds = setting.scaled(128), setting.scaled(UNREAD_SECONDS, at_least=3)

    def attack(outcome: Outcome) -> None:
        with ThreadPoolExecutor(CLIENTS) as pool:
            clients = [pool.submit(hold_streams, setting, streams, seconds) for _ in range(CLIENTS)]
        codes = [code for each in clients for code in each.result()]
        outcome.expect(codes, ["200", "overloaded", "waiting"])
        outcome.require("200" in codes or setting.together, "no stream was served")

    return attack


def fill_windows(connection: ssl.SSLSocket) -> None:
    """Sends all that flow control allows. Over HTTP/1.1 most of that would stay in the kernel."""
    server = H2Connection(H2Configuration(client_side=False))
    server.initiate_connection()
    head = [(":status", "200"), ("content-length", str(FILE_SIZE))]
    unsent: dict[int, int] = {}
    while block := connection.recv(64 * KIB):
        for event in server.receive_data(block):
            if isinstance(event, RequestReceived) and event.stream_id:
                # The daemon may have reset the stream already.
                with suppress(ProtocolError):
                    server.send_headers(event.stream_id, head)
                    unsent[event.stream_id] = FILE_SIZE
        for stream in list(unsent):
            try:
                while room := min(server.local_flow_control_window(stream), unsent[stream]):
                    frame = FRAME[:room]
                    unsent[stream] -= len(frame)
                    server.send_data(stream, frame, end_stream=not unsent[stream])
            except ProtocolError:
                del unsent[stream]
        connection.sendall(server.data_to_send())


def hold_streams(setting: Setting, count: int, seconds: float) -> list[str]:
    """Reads the answers' heads, but never opens the flow-control window. Returns their codes."""
    origin = Origin.UNREAD_STREAMS
    context = ssl.create_default_context(cafile=setting.proxy_ca)
    context.set_alpn_protocols(["h2"])
    peer = H2Connection()
    peer.initiate_connection()
    codes: dict[int | None, str] = {}
    for stream in range(1, 2 * count, 2):
        target = [(":scheme", "https"), (":authority", origin.authority), (":path", "/")]
        peer.send_headers(stream, [(":method", "GET"), *target], end_stream=True)
        codes[stream] = "waiting"

    with client.connect(origin.host, origin.port, context) as connection:
        connection.sendall(peer.data_to_send())
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            connection.settimeout(left)
            with suppress(TimeoutError):
                if not (block := connection.recv(64 * KIB)):
                    raise Failure("the daemon closed an HTTP/2 connection")
                for event in peer.receive_data(block):
                    if isinstance(event, ResponseReceived):
                        head = dict(event.headers or [])
                        code = head.get(b"fetchgate-error", head[b":status"])
                        codes[event.stream_id] = code.decode()
                    elif isinstance(event, StreamReset) and codes[event.stream_id] == "waiting":
                        codes[event.stream_id] = "reset"
                connection.sendall(peer.data_to_send())
    return list(codes.values())
