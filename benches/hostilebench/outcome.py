"""What an attack got, judged against what it should have."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from .client import Reply
from .setting import POLICY_TIMEOUT

DEADLINE_SLACK = 1
# In seconds, for an ordinary request that is made during an attack.
PROMPTLY = 3


@dataclass
class Outcome:
    together: bool
    """Among other cases, any request may be `overloaded`, or wait its turn."""
    seconds: float = 0
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def require(self, condition: bool, fault: str) -> None:
        if not condition:
            self.faults.append(fault)

    def expect(self, codes: Iterable[str], allowed: Collection[str], label: str = "") -> None:
        counts = Counter(codes)
        prefix = f"{label}: " if label else ""
        tally = (code if n == 1 else f"{code} ({n:,} times)" for code, n in counts.most_common())
        self.notes.append(prefix + ", ".join(tally))
        wrong = counts.keys() - {*allowed, *(["overloaded"] if self.together else [])}
        self.require(not wrong, f"{prefix}{', '.join(sorted(wrong))}, not {' or '.join(allowed)}")

    def expect_soon(
        self, reply: Reply, allowed: Collection[str], seconds: float, label: str = ""
    ) -> None:
        self.expect([reply.code], allowed, label)
        limit = POLICY_TIMEOUT if self.together else seconds
        fault = f"{label or 'the answer'} took {reply.seconds:.1f} s, over {limit:g}"
        self.require(reply.seconds <= limit, fault)

    def expect_by_deadline(
        self, replies: Collection[Reply], allowed: Collection[str], timeout: float
    ) -> None:
        """A rule's `timeout` holds however busy the daemon is."""
        self.expect((reply.code for reply in replies), allowed)
        slowest = max(reply.seconds for reply in replies)
        fault = f"took {slowest:.1f} s under a timeout of {timeout:g}"
        self.require(slowest <= timeout + DEADLINE_SLACK, fault)
