"""Memory, and the time to start."""

import ssl
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from . import client, proxies
from .proxies import Proxy
from .results import Footprint, Result
from .rig import KIB, MIB, Rig
from .rounds import SETTLE, Series, interleave

IDLE_CONNECTIONS = 1000
PRIVATE = "… of that, heap and stacks"


def memory(rig: Rig) -> Iterator[Result]:
    idle, holding, idle_private, holding_private = {}, {}, {}, {}
    for proxy in proxies.chosen(rig):
        with proxy, ExitStack() as stack:
            client.visit(proxy, rig.file(4 * KIB))
            idle[proxy.name], idle_private[proxy.name] = resident(proxy), private(proxy)
            connections = hold(proxy, IDLE_CONNECTIONS, stack)
            holding[proxy.name], holding_private[proxy.name] = resident(proxy), private(proxy)
            # A proxy that had closed some would look smaller than it is.
            for connection in connections:
                client.download(proxy, [connection], rig.file(4 * KIB))
    yield Footprint("Memory, idle after one request", "bytes", idle, 15 * MIB)
    yield Footprint(PRIVATE, "bytes", idle_private)
    target = holding["nginx"].median * 1.15 if "nginx" in holding else None
    yield Footprint(f"Memory, {IDLE_CONNECTIONS:,} idle connections", "bytes", holding, target)
    yield Footprint(PRIVATE, "bytes", holding_private)


def hold(proxy: Proxy, count: int, stack: ExitStack) -> list[ssl.SSLSocket]:
    """Intercepted connections that have each carried one download."""
    connections = []
    for _ in range(count):
        connections.append(stack.enter_context(client.connect(proxy)))
        client.download(proxy, connections[-1:], proxy.rig.file(4 * KIB))
    return connections


def resident(proxy: Proxy) -> Series:
    time.sleep(SETTLE)
    return Series([proxy.server.resident_bytes()])


def private(proxy: Proxy) -> Series:
    """The rest is mostly code, which processes share and the kernel can drop."""
    return Series([proxy.server.resident_bytes("Anonymous")])


def ready(rig: Rig) -> Iterator[Result]:
    def start_twice(kind: type[Proxy]) -> list[float]:
        proxy = kind(rig)
        return [time_to_ready(proxy), time_to_ready(proxy)]

    arms = {proxy.name: partial(start_twice, type(proxy)) for proxy in proxies.chosen(rig)}
    rounds = interleave(rig.options.rounds, arms)
    for index, start in enumerate(["first start", "restart"]):
        times = {name: Series([both[index] for both in pairs]) for name, pairs in rounds.items()}
        yield Footprint(f"Ready, {start}", "seconds", times, 0.050)


def time_to_ready(proxy: Proxy) -> float:
    """From starting the process to the end of a first download. An open port proves less."""
    file = proxy.rig.file(4 * KIB)
    with proxy:
        client.visit(proxy, file)
        return time.perf_counter() - proxy.server.started
