"""Interleaved rounds, and the figures that come of them."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from statistics import median
from typing import TypeVar

from .proxies import Proxy

T = TypeVar("T")

# Long enough for a proxy to close its connections and write its log, which is part of the cost.
SETTLE = 0.05


@dataclass(frozen=True)
class Work:
    """What a client did. The growth cases only count their requests."""

    requests: int
    per_second: float = 0
    p99: float = 0


@dataclass(frozen=True)
class Sample:
    work: Work
    cpu_per_request: float


@dataclass(frozen=True)
class Series:
    """One value for each round."""

    values: list[float]

    @property
    def median(self) -> float:
        return median(self.values)

    def __truediv__(self, other: "Series") -> "Series":
        """Round by round, so that a slow spell of the machine weighs on both sides."""
        return Series([a / b for a, b in zip(self.values, other.values, strict=True)])

    def __add__(self, other: "Series") -> "Series":
        return Series([a + b for a, b in zip(self.values, other.values, strict=True)])

    def __mul__(self, factor: float) -> "Series":
        return Series([value * factor for value in self.values])


def sample(proxy: Proxy, load: Callable[[], Work]) -> Sample:
    before = proxy.server.cpu_seconds()
    work = load()
    time.sleep(SETTLE)
    return Sample(work, (proxy.server.cpu_seconds() - before) / work.requests)


def interleave(rounds: int, arms: Mapping[str, Callable[[], T]]) -> dict[str, list[T]]:
    """Runs every arm once in each round. They take turns to go first."""
    results: dict[str, list[T]] = {name: [] for name in arms}
    names = list(arms)
    for _ in range(rounds):
        for name in names:
            results[name].append(arms[name]())
        names = names[1:] + names[:1]
    return results


def cpu(samples: list[Sample]) -> Series:
    return Series([sample.cpu_per_request for sample in samples])


def batches(items: list[T], size: int) -> Iterator[list[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
