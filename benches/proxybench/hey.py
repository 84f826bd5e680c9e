"""Load from hey, with its report checked."""

import re
import subprocess
from dataclasses import dataclass

from .failure import Failure
from .proxies import Proxy
from .rig import HOST, File
from .rounds import Work
from .server import PATIENCE


@dataclass(frozen=True)
class Load:
    file: File
    connections: int
    flags: tuple[str, ...] = ()

    def command(self, proxy: Proxy, seconds: float) -> list[str]:
        address = f"127.0.0.1:{proxy.port}"
        if proxy.takes_connect:
            target = ["-x", f"http://{address}", f"https://{HOST}{self.file.path}"]
        else:
            target = ["-host", HOST, f"https://{address}{self.file.path}"]
        # With a timeout, hey drops connections that it should keep.
        timing = ["-t", "0", "-z", f"{seconds}s", "-c", str(self.connections)]
        version = ["-h2"] if proxy.setup.http2 else []
        return ["hey", *timing, *version, "-disable-compression", *self.flags, *target]

    def run(self, proxy: Proxy, seconds: float) -> Work:
        command = self.command(proxy, seconds)
        report = subprocess.check_output(command, text=True, timeout=seconds + PATIENCE)
        statuses = dict(re.findall(r"\[(\d+)\]\s+(\d+) responses", report))
        requests = int(statuses.get("200", 0))
        due = requests * self.file.size
        all_succeeded = list(statuses) == ["200"] and "Error distribution" not in report
        if not all_succeeded or figure(report, "Total data:") != due:
            raise Failure(f"not every answer from {proxy.name} was a whole 200:\n{report}")
        proxy.bytes_due += due
        # Below 100 requests hey gives no 99th percentile, which is then the slowest.
        p99 = figure(report, "99% in") or figure(report, "Slowest:")
        return Work(requests, figure(report, "Requests/sec:"), p99)


def figure(report: str, label: str) -> float:
    found = re.search(rf"{label}\s+([\d.]+)", report)
    return float(found[1]) if found else 0
