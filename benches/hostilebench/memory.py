"""The resident memory of the process under test."""

import re
import subprocess
import time
from pathlib import Path

from proxybench.rig import MIB

IDLE_LIMIT = 64 * MIB
# The default of limits.memory, on top of what the process may hold when idle.
PEAK_LIMIT = 512 * MIB + IDLE_LIMIT
SECONDS_TO_IDLE = 30


def read(process: subprocess.Popen[bytes], field: str) -> int | None:
    """Bytes of `VmRSS` or `VmHWM`, or None once the process has ended.

    Polling smaps_rollup instead would hold a lock that the process needs to map memory.
    """
    if process.poll() is not None:
        return None
    found = re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
    return int(found[1]) * 1024 if found else None


def seconds_until_idle(process: subprocess.Popen[bytes]) -> float | None:
    """None if it does not get under the limit in time."""
    started = time.monotonic()
    while (waited := time.monotonic() - started) <= SECONDS_TO_IDLE:
        if (resident := read(process, "VmRSS")) is None:
            break
        if resident < IDLE_LIMIT:
            return waited
        time.sleep(0.1)
    return None
