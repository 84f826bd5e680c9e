"""Times whole jobs, directly and through `fetchgate run --browse`, and prints a Markdown table.

FETCHGATE names the binary. Without it, the release one is built.
"""

import argparse
import os
import shlex
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from proxybench.failure import Failure
from proxybench.rig import make_certificates

from . import curl, git, link, npm, pip
from .job import Job
from .rig import Rig

JOBS = {"npm": npm.install, "pip": pip.install, "git": git.clone, "curl": curl.download}
LINKS = ["loopback", "40ms"]
AIM = 1.10


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("benches/jobs", description=__doc__)
    add = parser.add_argument
    add("--jobs", nargs="+", choices=JOBS, default=list(JOBS), help="default: all")
    add("--links", nargs="+", choices=LINKS, default=LINKS, help="default: both")
    add("--rounds", type=int, default=3, help="default: %(default)s")
    add("--mbits", type=float, default=1000, help="the 40ms link's rate, or inf; default: 1000")
    add("--flags", type=shlex.split, default=[], help="more for `run`, as in --flags=--verbose")
    add("--logs", type=Path, help="a folder to keep the origin's log and the clients' output in")
    return parser.parse_args()


def spread(seconds: list[float]) -> str:
    return f"{median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def measure(rig: Rig, name: str, job: Job, options: argparse.Namespace) -> None:
    direct, proxied = [], []
    for _ in range(options.rounds):
        direct.append(rig.directly(job))
        proxied.append(rig.through_fetchgate(job, options.flags))
    ratio = median(proxied) / median(direct)
    verdict = "" if name == "loopback" else "met" if ratio <= AIM else "missed"
    cells = [job.title, name, spread(direct), spread(proxied), f"{ratio:.2f}", verdict]
    print("|", " | ".join(cells), "|", flush=True)


def measure_link(name: str, shared: Path, jobs: list[Job], options: argparse.Namespace) -> float:
    """Prints a row for each job, and returns the link's round trip."""
    folder = shared / name
    folder.mkdir()
    with ExitStack() as stack:
        is_near = name == "loopback"
        ends = link.loopback(stack) if is_near else link.distant(stack, options.mbits * 1e6)
        rig = Rig(stack, ends, shared, folder)
        round_trip = ends.round_trip()
        if not is_near and not 1 <= round_trip / link.ROUND_TRIP < 1.1:
            raise Failure(f"the link's round trip is {round_trip * 1e3:.1f} ms")
        # Only a user's first run makes the certificate authority.
        rig.through_fetchgate(Job("start", ["true"], {}), [])
        for job in jobs:
            measure(rig, name, job, options)
    if options.logs:
        options.logs.mkdir(parents=True, exist_ok=True)
        for log in folder.glob("*.log"):
            shutil.copy(log, options.logs / f"{name}-{log.name}")
    return round_trip


def main() -> None:
    options = parse()
    os.environ["FETCHGATE"] = os.path.abspath(os.environ["FETCHGATE"])
    # /tmp is often in memory, where writing a file would cost less than it does a user.
    with TemporaryDirectory(prefix="fetchgate-jobs-", dir="/var/tmp") as folder:
        shared = Path(folder)
        make_certificates(shared)
        (shared / "files").mkdir()
        jobs = [JOBS[name](shared / "files") for name in options.jobs]
        os.sync()
        print(f"| job | link | direct | through fetchgate | ratio | aim: {AIM:.2f} |")
        print("|---|---|---|---|---|---|")
        trips = {name: measure_link(name, shared, jobs, options) for name in options.links}
    print(f"\nMedians of {options.rounds}, with the range.", end=" ")
    if "40ms" in trips:
        print(
            f"The link: {options.mbits:g} Mbit/s, {trips['40ms'] * 1e3:.1f} ms measured.", end=" "
        )
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}.")


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(str(failure))
