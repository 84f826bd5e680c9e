"""A terminal at which the laptop's user sits."""

import os
import select
import sys

from .gate import PATIENCE, Word
from .laptop import Laptop, Process


class Terminal:
    """Its programs find the binary in FETCHGATE, and the policy in FETCHGATE_CONFIG."""

    def __init__(self, laptop: Laptop):
        self._laptop, self._unread = laptop, ""
        self._keyboard, self._terminal = os.openpty()

    def start(self, *command: Word) -> Process:
        laptop, streams = self._laptop, dict.fromkeys(["stdin", "stdout", "stderr"], self._terminal)
        variables = [f"FETCHGATE={os.environ['FETCHGATE']}", f"FETCHGATE_CONFIG={laptop.gate.file}"]
        session = ["setsid", "--ctty", "env", "--default-signal", *variables]
        process = laptop.spawn(*laptop.user, *session, *command, **streams)
        os.close(self._terminal)
        # Hanging up ends a shell, which ignores TERM.
        laptop.stack.callback(os.close, self._keyboard)
        return process

    def type(self, keys: str) -> None:
        os.write(self._keyboard, keys.encode())

    def until(self, text: str) -> str:
        """Waits for `text`, and returns all that was shown up to its end."""
        while text not in self._unread:
            if not select.select([self._keyboard], [], [], PATIENCE)[0]:
                raise TimeoutError(f"the terminal never showed {text!r}")
            shown = os.read(self._keyboard, 4096).decode(errors="replace")
            sys.stderr.write(shown)
            self._unread += shown
        before, _, self._unread = self._unread.partition(text)
        return before + text
