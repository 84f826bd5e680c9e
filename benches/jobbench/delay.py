"""A long cable between two TUN devices, for kernels with or without netem. It drops nothing.

python delay.py SECONDS_EACH_WAY BITS_A_SECOND DESCRIPTOR DESCRIPTOR
"""

import os
import select
import sys
from collections import deque
from contextlib import suppress
from time import monotonic

LARGEST_PACKET = 66_000


class Direction:
    def __init__(self, source: int, sink: int, delay: float, rate: float) -> None:
        self.source, self.sink, self.delay, self.rate = source, sink, delay, rate
        self.packets: deque[tuple[float, bytes]] = deque()
        self.busy_until = 0.0

    def take(self) -> None:
        with suppress(BlockingIOError):
            packet = os.read(self.source, LARGEST_PACKET)
            self.busy_until = max(self.busy_until, monotonic()) + len(packet) * 8 / self.rate
            self.packets.append((self.busy_until + self.delay, packet))

    def deliver(self) -> None:
        while self.packets and self.packets[0][0] <= monotonic():
            os.write(self.sink, self.packets.popleft()[1])


def carry(delay: float, rate: float, near: int, far: int) -> None:
    """Until stdin closes."""
    ways = {near: Direction(near, far, delay, rate), far: Direction(far, near, delay, rate)}
    while True:
        due = [way.packets[0][0] for way in ways.values() if way.packets]
        wait = max(min(due) - monotonic(), 0) if due else None
        for source in select.select([0, *ways], [], [], wait)[0]:
            if source == 0:
                return
            ways[source].take()
        for way in ways.values():
            way.deliver()


if __name__ == "__main__":
    carry(float(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
