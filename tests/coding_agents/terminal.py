"""A command in a real terminal, tmux, whose control mode tells of each write to the screen."""

import re
import shlex
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from threading import Condition, Thread

from harness import tools
from harness.gate import PATIENCE, Word

EXITED = r"exit status (\d+)"


class Terminal:
    """`written` is all that the command has written so far, with its escape sequences."""

    def __init__(
        self,
        stack: ExitStack,
        user: Sequence[Word],
        environment: Mapping[str, str],
        socket: Path,
        command: Sequence[Word],
    ):
        self._tmux = [*user, tools.program("workbench", "tmux"), "-u", "-f/dev/null", "-S", socket]
        self._environment, self._changed = environment, Condition()
        self.written = ""
        words = shlex.join(map(str, ["env", "-u", "TMUX", "TERM=xterm-256color", *command]))
        # The last `read` keeps the screen until the test has seen it.
        script = f'{words}; echo "exit status $?"; read -r _'
        session = ["-C", "new-session", "-x200", "-y60", "sh", "-c", script]
        pipe = subprocess.PIPE
        self._client = stack.enter_context(
            subprocess.Popen([*self._tmux, *session], env=environment, stdin=pipe, stdout=pipe)
        )
        listener = Thread(target=self._listen, daemon=True)
        listener.start()
        stack.callback(listener.join)
        stack.callback(self._call, "kill-server")
        with self._changed:
            assert self._changed.wait_for(lambda: self.written, PATIENCE), "nothing was written"

    def screen(self) -> str:
        return self._call("capture-pane", "-p", "-J")

    def wait(self, pattern: str) -> re.Match[str]:
        """Waits until the screen shows this."""
        deadline = time.monotonic() + PATIENCE
        while True:
            seen, screen = len(self.written), self.screen()
            if found := re.search(pattern, screen):
                return found
            if re.search(EXITED, screen) or not self._writes_more(seen, deadline):
                raise AssertionError(f"the screen never showed {pattern}:\n{screen.rstrip()}")

    def enter(self, text: str) -> None:
        self._call("send-keys", "-l", text)
        self.wait(re.escape(text))
        # Straight after fast typing, an agent takes Enter for part of a paste.
        self._call("send-keys", "End", "Enter")

    def wait_for_exit(self) -> int:
        """After this, `written` is complete."""
        status = int(self.wait(EXITED)[1])
        with self._changed:
            assert self._changed.wait_for(lambda: re.search(EXITED, self.written), PATIENCE)
        return status

    def _writes_more(self, seen: int, deadline: float) -> bool:
        left = deadline - time.monotonic()
        with self._changed:
            return left > 0 and self._changed.wait_for(lambda: len(self.written) > seen, left)

    def _listen(self) -> None:
        for line in self._client.stdout or []:
            if output := re.fullmatch(rb"%output %\d+ (.*)\n", line):
                raw = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), output[1])
                with self._changed:
                    self.written += raw.decode(errors="replace")
                    self._changed.notify_all()

    def _call(self, *words: str) -> str:
        return subprocess.check_output([*self._tmux, *words], env=self._environment, text=True)
