"""A DNS server that gives the same addresses for every `.test` name, and knows no other."""

import socket
import struct
from ipaddress import ip_address
from socketserver import BaseRequestHandler, UDPServer

RECORD_TYPE = {4: 1, 6: 28}
NAME_ERROR = 3


class Dns(UDPServer):
    """It answers `addresses` under `zone`, for `ttl` seconds. `questions` are the names asked."""

    def __init__(self, listener: socket.socket | None = None):
        super().__init__(("127.0.0.1", 0), _Handler, bind_and_activate=listener is None)
        if listener:
            self.socket.close()
            self.socket = listener
        self.address = "{}:{}".format(*self.socket.getsockname())
        self.zone, self.addresses, self.ttl = "test", ["127.0.0.1"], 60
        self.questions: list[str] = []
        self.names: list[str] = []  # known too, though outside `zone`

    def answer(self, query: bytes) -> bytes:
        labels, at = [], 12
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode().lower())
            at += 1 + length
        self.questions.append(name := ".".join(labels))
        is_known = name.endswith(f".{self.zone}") or name in self.names
        kind = int.from_bytes(query[at + 1 : at + 3])
        records = [
            struct.pack("!3HIH", 0xC00C, kind, 1, self.ttl, len(address.packed)) + address.packed
            for address in map(ip_address, self.addresses)
            if is_known and RECORD_TYPE[address.version] == kind
        ]
        flags = 0x8580 | (0 if is_known else NAME_ERROR)
        head = query[:2] + struct.pack("!5H", flags, 1, len(records), 0, 0)
        return head + query[12 : at + 5] + b"".join(records)


class _Handler(BaseRequestHandler):
    server: Dns

    def handle(self) -> None:
        query, listener = self.request
        listener.sendto(self.server.answer(query), self.client_address)
