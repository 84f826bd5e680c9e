"""Copies a log from a Unix socket to a file, for a proxy that cannot buffer one itself."""

import shutil
import threading
import time
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingUnixStreamServer

QUIET = 0.1


class Collector:
    """It runs in the benchmark's own process, so its CPU time is not the proxy's."""

    def __init__(self, address: Path, log: Path) -> None:
        class Handler(StreamRequestHandler):
            rbufsize = 0

            def handle(self) -> None:
                with log.open("ab", buffering=0) as file:
                    shutil.copyfileobj(self.rfile, file)

        self.log = log
        log.touch()
        address.unlink(missing_ok=True)
        self.server = ThreadingUnixStreamServer(str(address), Handler)
        threading.Thread(target=self.server.serve_forever, args=[QUIET], daemon=True).start()

    def await_silence(self) -> None:
        size = -1
        while size != (size := self.log.stat().st_size):
            time.sleep(QUIET)

    def stop(self) -> None:
        self.server.shutdown()
        self.server.server_close()
