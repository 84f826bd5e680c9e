"""The binary under test, with a policy file and a state folder of its own."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from queue import Queue
from threading import Event, Thread
from typing import IO, Any

import tomli_w

type Word = str | Path
PATIENCE = 120
NO_ISOLATE = ["--no-isolate"]


class Fetchgate:
    """`config` is the policy as TOML tables. `prefix` goes before every command."""

    def __init__(self, folder: Path, config: dict[str, Any], prefix: Sequence[Word] = ()):
        self.folder, self.config = folder, {"state_dir": "state", **config}
        self.file = folder / "fetchgate.toml"
        self.file.write_text(tomli_w.dumps(self.config))
        self.argv = [*prefix, os.environ["FETCHGATE"], "--config", self.file]
        self.environment = bare_environment(folder)
        self.process: subprocess.Popen[str] | None = None

    def cli(self, *words: Word, input: str = "") -> subprocess.CompletedProcess[str]:
        return finish([*self.argv, *words], self.environment, input)

    def run(self, *command: Word, flags: Sequence[str] = ()) -> subprocess.CompletedProcess[str]:
        """`fetchgate run -- command`"""
        return self.cli("run", *flags, "--", *command)

    def serve(self, *flags: str) -> "Fetchgate":
        """Starts the daemon, and sets `url` and `listeners`. A restart keeps the proxy's port."""
        self.process = subprocess.Popen(
            [*self.argv, "serve", *flags],
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._audit, self._notices = Lines(self.process.stdout), Lines(self.process.stderr)
        self.listeners: dict[str, str] = {}
        while (said := self.notice(r"(\w+) listener on (\S+)|listening on (http://\S+)"))[1]:
            self.listeners[said[1]] = said[2]
        self.url = said[3]
        # `fetchgate env` reads the port from the file.
        self.config.setdefault("listen", {})["proxy"] = self.url.removeprefix("http://")
        self.file.write_text(tomli_w.dumps(self.config))
        return self

    def env(self, *flags: str) -> dict[str, str]:
        """A whole environment for a client of the daemon, from `fetchgate env`."""
        printed = self.cli("env", "--format", "json", *flags)
        printed.check_returncode()
        return {**bare_environment(self.folder), **json.loads(printed.stdout)}

    def notice(self, pattern: str) -> re.Match[str]:
        """Waits for a line of the daemon's stderr."""
        return self._notices.until(re.compile(pattern).search)

    def audit(self) -> dict[str, Any]:
        """Waits for the daemon's next audit line."""
        return dict(self._audit.until(json.loads))

    def stop(self) -> list[dict[str, Any]]:
        """Drains the daemon, and returns the audit lines that nobody has read."""
        process, self.process = self.process, None
        if not process:
            return []
        process.terminate()
        try:
            process.wait(PATIENCE)
        finally:
            process.kill()
        return [json.loads(line) for line in self._audit]


class Lines:
    """Reads a pipe all the time, so that its writer never blocks and a failed test shows it."""

    def __init__(self, pipe: IO[str] | None):
        self._queue: Queue[str] = Queue()
        Thread(target=self._pump, args=[pipe], daemon=True).start()

    def _pump(self, pipe: IO[str]) -> None:
        with pipe:
            for line in pipe:
                sys.stderr.write(line)
                self._queue.put(line)
        self._queue.put("")

    def __iter__(self) -> Iterator[str]:
        return iter(lambda: self._queue.get(timeout=PATIENCE), "")

    def until[T](self, parse: Callable[[str], T | None]) -> T:
        for line in self:
            if parsed := parse(line):
                return parsed
        raise EOFError("the process ended before it wrote the line")


def bare_environment(home: Path) -> dict[str, str]:
    """None of the developer's proxy, trust or credential settings."""
    return {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8"}


def finish(
    command: Sequence[Word], environment: Mapping[str, str], input: str = ""
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end, in its HOME. A failed test shows what it printed."""
    done = subprocess.run(
        command,
        env=environment,
        cwd=environment["HOME"],
        input=input,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=PATIENCE,
        check=False,
    )
    print(*command, f"-> {done.returncode}\n{done.stdout[:4000]}{done.stderr[-4000:]}")
    return done


def interrupt(
    command: Sequence[Word], environment: Mapping[str, str], midway: Event
) -> subprocess.CompletedProcess[bytes]:
    """Runs a command to its end, and sets `midway` as soon as it has written to stdout."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, 0, env=environment, stdout=pipe, stderr=pipe) as process:
        try:
            first = process.stdout.read(1) if process.stdout else b""
            midway.set()
            rest, errors = process.communicate(timeout=PATIENCE)
        finally:
            process.kill()
    print(*command, f"-> {process.returncode}\n{errors[-4000:].decode(errors='replace')}")
    return subprocess.CompletedProcess(command, process.returncode, first + rest, errors)
