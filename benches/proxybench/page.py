"""The generated part of docs/performance.md."""

import os
import platform
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from . import chart, tables
from .failure import Failure
from .results import Result, Traffic
from .rig import Options

PAGE = Path(__file__).resolve().parents[2] / "docs/performance.md"
BEGIN, END = "<!-- figures: written by benches/run --write -->", "<!-- end of figures -->"


def write(results: Sequence[Result], conditions: str) -> None:
    before, _, rest = PAGE.read_text().partition(BEGIN)
    _, found, after = rest.partition(END)
    if not found:
        raise Failure(f"{PAGE} lacks the lines {BEGIN} and {END}")
    charted = [result for result in results if isinstance(result, Traffic) and result.target]
    PAGE.with_suffix(".svg").write_text(chart.draw(charted))
    image = "![Bars of CPU time per request for each proxy](performance.svg)"
    parts = [before + BEGIN, image, conditions, tables.summary(results), END + after]
    PAGE.write_text("\n\n".join(parts))


def conditions(options: Options) -> str:
    """Call it before the run, while the load average is still that of other programs."""
    programs = [
        f"fetchgate {version(options.binary, '--version')}",
        f"nginx {version('nginx', '-v')} on OpenSSL {openssl_of('nginx', '-V')}",
        f"HAProxy {version('haproxy', '-v')} and Squid {version('squid', '-v')}"
        f" on OpenSSL {version('openssl', 'version')}",
    ]
    return (
        f"Measured on {machine()}.\n{', '.join(programs)}.\n"
        f"Rounds: {options.rounds}, of {options.seconds:g} s for each proxy."
        " Figures are medians, with the lowest and highest round in brackets."
    )


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", cpuinfo)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    facts = [
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"
        + (" (virtual)" if "hypervisor" in cpuinfo else ""),
        f"{'with' if re.search(r'sha_ni|sha2', cpuinfo) else 'without'} SHA instructions",
        f"{memory:.0f} GiB",
        f"Linux {platform.release().partition('-')[0]}",
        f"load average {os.getloadavg()[0]:.1f} at the start",
    ]
    return ", ".join(facts)


def version(*command: str) -> str:
    return str(re.findall(r"\d+(?:\.\d+)+", output(*command))[0])


def openssl_of(*command: str) -> str:
    """The last one that it names is the one that it runs with."""
    return str(re.findall(r"OpenSSL (\d+(?:\.\d+)+)", output(*command))[-1])


def output(*command: str) -> str:
    return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
