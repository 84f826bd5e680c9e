"""The client's machine and the origin's, and what joins them. Neither has a route out."""

import fcntl
import json
import os
import socket
import statistics
import struct
import subprocess
import sys
import time
from contextlib import ExitStack
from typing import NamedTuple

from harness.namespace import Namespace
from harness.network import HOST4, ORIGIN4
from proxybench.failure import Failure

from . import delay

ROUND_TRIP = 0.040
TUNSETIFF, TUNSETOFFLOAD = 0x400454CA, 0x400454D0
IFF_TUN, IFF_NO_PI, IFF_VNET_HDR = 0x1, 0x1000, 0x4000
TUN_F_CSUM, TUN_F_TSO4 = 0x1, 0x2


class Link(NamedTuple):
    """`address` is the origin's and the name server's."""

    client: Namespace
    origin: Namespace
    address: str

    def round_trip(self) -> float:
        """The median time of a TCP handshake with the origin."""

        def handshake() -> float:
            start = time.perf_counter()
            with socket.create_connection((self.address, 443)):
                return time.perf_counter() - start

        with self.client.visited():
            return statistics.median(handshake() for _ in range(9))

    def check_for_loss(self) -> None:
        for end in (self.client, self.origin):
            for device in json.loads(end.run("ip", "-json", "-statistics", "link")):
                if dropped := device["stats64"]["tx"]["dropped"]:
                    raise Failure(f"the link dropped {dropped} packets")


def loopback(stack: ExitStack) -> Link:
    machine = stack.enter_context(Namespace())
    return Link(machine, machine, "127.0.0.1")


def distant(stack: ExitStack, bits_a_second: float) -> Link:
    client, origin = stack.enter_context(Namespace()), stack.enter_context(Namespace())
    ends = [plug(stack, client, HOST4), plug(stack, origin, ORIGIN4)]
    # Linux's default of 4 MiB would hold the origin under the link's rate.
    origin.run("sh", "-c", f"echo 4096 16384 {64 << 20} >/proc/sys/net/ipv4/tcp_wmem")
    command = [sys.executable, delay.__file__, *map(str, [ROUND_TRIP / 2, bits_a_second, *ends])]
    stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=ends))
    return Link(client, origin, ORIGIN4)


def plug(stack: ExitStack, machine: Namespace, address: str) -> int:
    """Gives the machine an eth0, and returns the descriptor that its packets come out of."""
    with machine.visited():
        device = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    stack.callback(os.close, device)
    flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", b"eth0", flags))
    # Segments cross in batches of up to 64 KiB, as on a veth pair, so Python can keep up.
    fcntl.ioctl(device, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4)
    machine.add_addresses(f"{address}/24")
    machine.run("ip", "link", "set", "eth0", "txqueuelen", "30000", "up")
    # No run learns about the path from the one before.
    machine.run("sh", "-c", "echo 1 >/proc/sys/net/ipv4/tcp_no_metrics_save")
    return device
