"""A server process, and what the kernel says that it has used."""

import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from .failure import Failure

PATIENCE = 60


class Server:
    """Listens on `port` by the time that it has been constructed."""

    def __init__(
        self, command: list[str], folder: Path, port: int, own_session: bool = True
    ) -> None:
        self.output = folder / "output.txt"
        with self.output.open("wb") as output:
            self.started = time.perf_counter()
            # In a session of its own, so that Ctrl-C reaches it only through `stop`.
            self.process = subprocess.Popen(
                command, cwd=folder, stdout=output, stderr=output, start_new_session=own_session
            )
        try:
            self.await_listener(port)
        except BaseException:
            self.stop()
            raise

    def await_listener(self, port: int) -> None:
        while self.process.poll() is None and time.perf_counter() < self.started + PATIENCE:
            with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                return
            time.sleep(0.0005)
        raise Failure(f"{self.process.args!r} did not start:\n{self.output.read_text()}")

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def pids(self) -> list[int]:
        """The process and its children: nginx's worker, Squid's certificate helper."""
        pids = [self.process.pid]
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(FileNotFoundError, ProcessLookupError):
                parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
                if parent == self.process.pid:
                    pids.append(int(stat.parent.name))
        return pids

    def cpu_seconds(self) -> float:
        """User and system time to the nanosecond, with that of threads that have since ended."""
        return sum(time.clock_gettime(cpu_clock(pid)) for pid in self.pids())

    def resident_bytes(self, field: str = "Rss") -> int:
        """Of the largest process. A sum would count the pages that they share twice."""
        return max(resident_bytes(pid, field) for pid in self.pids())


def cpu_clock(pid: int) -> int:
    """What clock_getcpuclockid(3) returns on Linux. Python does not wrap it."""
    return (~pid << 3) | 2


def resident_bytes(pid: int, field: str = "Rss") -> int:
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return int(rollup.partition(f"\n{field}:")[2].split()[0]) * 1024
