"""The command line."""

import argparse
import os
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterator
from http.client import HTTPException
from subprocess import SubprocessError

from . import footprint, growth, page, rig, tables, traffic
from .failure import Failure
from .results import Result

CASES: dict[str, Callable[[rig.Rig], Iterator[Result]]] = {
    **traffic.CASES,
    "hosts": traffic.hosts,
    "memory": footprint.memory,
    "ready": footprint.ready,
    "connections": growth.connections,
    "size": growth.size,
    "rules": growth.rules,
    "store": growth.store,
}
PROXIES = [name.lower() for name in tables.NAMES]
EXAMPLES = f"""\
cases:
  {" ".join(CASES)}

examples:
  benches/run --write                        everything, into docs/performance.md
  benches/run small --rounds 3 --seconds 1   one row, quickly
  benches/run large --keep                   leave the proxies up, for a profiler

FETCHGATE names a binary to measure in place of a fresh release build."""


def main() -> None:
    arguments = parse()
    binary = os.path.abspath(os.environ["FETCHGATE"])
    options = rig.Options(binary, arguments.proxies, arguments.rounds, arguments.seconds)
    _, descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))

    conditions = page.conditions(options)
    results: list[Result] = []
    with rig.start(options) as running:
        if arguments.keep:
            traffic.CASES[arguments.cases[0]].keep_up(running)
        try:
            for name in arguments.cases or CASES:
                started = time.monotonic()
                results += CASES[name](running)
                print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
        finally:
            # A late failure should not cost the minutes before it.
            print(conditions, tables.render(results), sep="\n\n", flush=True)
    if arguments.write:
        page.write(results, conditions)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benches/run",
        description="Measure fetchgate beside nginx, HAProxy and Squid.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="default: all")
    add("--proxies", type=lambda text: text.split(","), default=PROXIES, help=",".join(PROXIES))
    add("--rounds", type=int, default=5, help="default: 5")
    add("--seconds", type=float, default=2, help="of load on each proxy in a round; default: 2")
    add("--write", action="store_true", help="replace the figures and chart in docs/")
    add("--keep", action="store_true", help="start one case's proxies, print their pids, and wait")
    arguments = parser.parse_args()
    for given, known in [(arguments.cases, list(CASES)), (arguments.proxies, PROXIES)]:
        if unknown := set(given) - set(known):
            parser.error(f"{', '.join(sorted(unknown))}: choose from {', '.join(known)}")
    if arguments.rounds < 1 or arguments.seconds <= 0:
        parser.error("--rounds and --seconds must be above zero")
    if arguments.keep and (len(arguments.cases) != 1 or arguments.cases[0] not in traffic.CASES):
        parser.error(f"--keep takes one of {', '.join(traffic.CASES)}")
    return arguments


try:
    main()
except (Failure, OSError, HTTPException, SubprocessError) as error:
    sys.exit(f"benches/run: {error}")
