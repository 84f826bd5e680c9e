"""CPU time per request, beside the other proxies."""

import hashlib
import shlex
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from . import client, proxies
from .hey import Load
from .proxies import USUAL, Proxy, Setup
from .results import Note, Result, Traffic
from .rig import DOMAIN, KIB, MIB, Rig
from .rounds import Sample, Series, Work, interleave, sample

WARM_UP = 0.2
HOSTS = 1000
# A round of these takes the slowest proxy several seconds.
HOST_ROUNDS = 3
HASHED_PER_ROUND = 72 * MIB


@dataclass(frozen=True)
class Case:
    label: str
    size: int
    connections: int
    setup: Setup = USUAL
    target: float | None = None
    keep_alive: bool = True
    expect_digest: bool = False

    def __call__(self, rig: Rig) -> Iterator[Result]:
        load = self.load(rig)
        with ExitStack() as stack:
            running = [stack.enter_context(proxy) for proxy in proxies.chosen(rig, self.setup)]
            samples = compare(rig, {proxy.name: (proxy, load) for proxy in running})
            if not self.keep_alive:
                groups = (f"{proxy.name} {client.key_exchange(proxy)}" for proxy in running)
                yield Note(f"Key exchange with clients: {', '.join(groups)}.")
        rounds = range(rig.options.rounds)
        hashing = Series([0 if self.setup.tunnel else hash_seconds(self.size) for _ in rounds])
        yield Traffic(self.label, samples, hashing, self.target)

    def load(self, rig: Rig) -> Load:
        file = rig.file(self.size)
        flags: tuple[str, ...] = () if self.keep_alive else ("-disable-keepalive",)
        if self.expect_digest:
            flags += ("-H", f"Fetchgate-Sha256: {file.sha256}")
        return Load(file, self.connections, flags)

    def keep_up(self, rig: Rig) -> None:
        """Starts the proxies and says how to load them, for a profiler to watch."""
        with ExitStack() as stack:
            for proxy in map(stack.enter_context, proxies.chosen(rig, self.setup)):
                pids = proxy.server.pids()
                enter = ["nsenter", "-t", str(pids[0]), "-U", "-n", "--preserve-credentials"]
                load = self.load(rig).command(proxy, rig.options.seconds)
                print(f"{proxy.name}: pid {','.join(map(str, pids))}, port {proxy.port}")
                print(f"  files: {proxy.folder}\n  load:  {shlex.join(enter + load)}")
            print("Stop with Ctrl-C or SIGTERM.", flush=True)
            signal.pause()


def compare(rig: Rig, arms: dict[str, tuple[Proxy, Load]]) -> dict[str, list[Sample]]:
    for proxy, load in arms.values():
        client.visit(proxy, load.file)
        if proxy.setup.http2:
            client.connect(proxy, alpn="h2").close()
        load.run(proxy, WARM_UP)
    measures = {
        name: partial(sample, proxy, partial(load.run, proxy, rig.options.seconds))
        for name, (proxy, load) in arms.items()
    }
    return interleave(rig.options.rounds, measures)


def hash_seconds(size: int) -> float:
    """The CPU time of one SHA-256 pass, by OpenSSL, over bytes in the processor's cache."""
    block, digest = bytes(256 * KIB), hashlib.sha256()
    started = time.thread_time()
    for _ in range(HASHED_PER_ROUND // len(block)):
        digest.update(block)
    return (time.thread_time() - started) * size / HASHED_PER_ROUND


def hosts(rig: Rig) -> Iterator[Result]:
    """A first visit costs a lookup, a certificate and two handshakes. Only Squid mints them too."""
    file = rig.file(4 * KIB)

    def visit_all(proxy: Proxy) -> Work:
        marks = [time.perf_counter()]
        for number in range(HOSTS):
            client.visit(proxy, file, f"host{number}.{DOMAIN}")
            marks.append(time.perf_counter())
        times = sorted(end - start for start, end in pairwise(marks))
        return Work(HOSTS, HOSTS / sum(times), times[HOSTS * 99 // 100 - 1])

    def visit_twice(proxy: Proxy) -> list[Sample]:
        with proxy:
            client.visit(proxy, file)
            return [sample(proxy, partial(visit_all, proxy)) for _ in range(2)]

    arms = {p.name: partial(visit_twice, p) for p in proxies.chosen(rig) if p.takes_connect}
    rounds = interleave(min(rig.options.rounds, HOST_ROUNDS), arms)
    for index, visit in enumerate(["first", "second"]):
        samples = {name: [both[index] for both in pairs] for name, pairs in rounds.items()}
        yield Traffic(f"{HOSTS:,} hosts, {visit} visit", samples)


SMALL, LARGE = (4 * KIB, 32), (9 * MIB, 4)
CASES = {
    "small": Case("4 KiB, kept alive", *SMALL, target=1.25),
    "connect": Case("4 KiB, a new connection each", *SMALL, target=0.7, keep_alive=False),
    "large": Case("9 MiB", *LARGE, target=1.0),
    "held": Case("9 MiB, held for a digest", *LARGE, target=1.25, expect_digest=True),
    "h2-small": Case("4 KiB, an HTTP/2 client", *SMALL, Setup(http2=True), target=1.5),
    "h2-large": Case("9 MiB, an HTTP/2 client", *LARGE, Setup(http2=True), target=1.1),
    "browse-small": Case("`browse`, 4 KiB", *SMALL, Setup("browse")),
    "browse-large": Case("`browse`, 9 MiB", *LARGE, Setup("browse")),
    "threads-small": Case("Two threads, 4 KiB", *SMALL, Setup(threads=2)),
    "threads-large": Case("Two threads, 9 MiB", *LARGE, Setup(threads=2)),
    "tunnel-small": Case("Tunnel, 4 KiB", *SMALL, Setup("tunnel")),
    "tunnel-large": Case("Tunnel, 9 MiB", *LARGE, Setup("tunnel")),
}
