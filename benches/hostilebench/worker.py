"""Child processes, which keep one party's Python from delaying another's."""

import multiprocessing
import signal
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, Self

from proxybench.failure import Failure
from proxybench.server import PATIENCE

FORK = multiprocessing.get_context("fork")


class Worker:
    """Runs `work`, which gets a pipe to the parent, until the `with` block ends."""

    def __init__(self, name: str, work: Callable[[Connection], None]) -> None:
        self.name = name
        self.pipe, theirs = FORK.Pipe()

        def main() -> None:
            work(theirs)
            # Servers that `work` started on threads go on serving.
            signal.pause()

        self.process = FORK.Process(target=main, name=name)
        self.process.start()
        theirs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()

    def receive(self, seconds: float) -> Any:
        """The worker's next message, or None if it sends none in time."""
        with suppress(EOFError):
            return self.pipe.recv() if self.pipe.poll(max(seconds, 0)) else None
        raise Failure(f"the process for {self.name} ended early")

    def await_ready(self) -> None:
        if self.receive(5 * PATIENCE) is None:
            raise Failure(f"{self.name} did not get ready")


def serving(name: str, start: Callable[[], None]) -> Worker:
    """A process for a server that `start` leaves running on threads. See `await_ready`."""

    def work(parent: Connection) -> None:
        start()
        parent.send("ready")

    return Worker(name, work)
