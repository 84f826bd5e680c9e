"""What the cases find, before it is laid out."""

from dataclasses import dataclass
from typing import Literal

from .rounds import Sample, Series, cpu

Unit = Literal["seconds", "bytes"]


@dataclass(frozen=True)
class Traffic:
    """One kind of load on each proxy. `target` bounds fetchgate's ratio to the baseline."""

    label: str
    samples: dict[str, list[Sample]]
    hashing: Series | None = None
    """What one SHA-256 pass over the body costs. Only fetchgate makes one."""
    target: float | None = None

    def best_rival(self) -> Series | None:
        """The CPU time of nginx or HAProxy, whichever has the lower median."""
        costs = [cpu(self.samples[name]) for name in ("nginx", "HAProxy") if name in self.samples]
        return min(costs, key=lambda cost: cost.median, default=None)

    def baseline(self) -> Series | None:
        best = self.best_rival()
        return best + self.hashing if best and self.hashing else None

    def ratio_to(self, other: Series | None) -> Series | None:
        own = self.samples.get("fetchgate")
        return cpu(own) / other if own and other else None


@dataclass(frozen=True)
class Footprint:
    """One reading of each proxy. `target` bounds fetchgate's."""

    label: str
    unit: Unit
    readings: dict[str, Series]
    target: float | None = None


@dataclass(frozen=True)
class Growth:
    """fetchgate at the usual size and at ten times that. `target` bounds the ratio."""

    label: str
    unit: Unit
    usual: Series
    tenfold: Series
    target: float | None = None


@dataclass(frozen=True)
class Note:
    """Something observed that bears on whether the comparison is fair."""

    text: str


Result = Traffic | Footprint | Growth | Note
