"""The proxies: how each is started, reached, and read back from its log."""

import json
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal, Self

from .collector import Collector
from .failure import Failure
from .rig import HOST, Rig
from .server import Server


@dataclass(frozen=True)
class Setup:
    """How the proxies are configured. The others do the same for `browse` as for `fetch`."""

    action: Literal["fetch", "browse", "tunnel"] = "fetch"
    threads: int = 1
    http2: bool = False
    """Between the client and the proxy. The origin always offers both versions."""

    @property
    def tunnel(self) -> bool:
        return self.action == "tunnel"


USUAL = Setup()


class Proxy(ABC):
    """Runs for the length of a `with` block. It keeps its folder, so a second block restarts it."""

    name: str
    takes_connect = True
    server: Server

    def __init__(self, rig: Rig, setup: Setup = USUAL) -> None:
        self.rig = rig
        self.setup = setup
        self.port = next(rig.ports)
        self.folder = rig.folder / f"{self.name}-{self.port}"
        self.ca = rig.folder / "ca.pem"
        self.bytes_due = 0
        """The sizes of all the files that clients were told they had been sent."""

    @staticmethod
    def can_run(_setup: Setup) -> bool:
        return True

    def configure(self, template: str, **values: object) -> str:
        threads = self.setup.threads
        return self.rig.configure(template, self.folder, port=self.port, threads=threads, **values)

    @abstractmethod
    def command(self) -> list[str]:
        """Writes the configuration that the command names."""

    @abstractmethod
    def bytes_sent(self, log_line: str) -> int:
        """Body bytes, or 0 if the request did not succeed."""

    def __enter__(self) -> Self:
        self.server = Server(self.command(), self.folder, self.port)
        return self

    def stop(self) -> None:
        self.server.stop()

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self.stop()
        if error is None:
            self.check_log()

    def check_log(self) -> None:
        """hey believes Content-Length, so only the log shows a body that was cut short."""
        with (self.folder / "access.log").open() as log:
            sent = sum(map(self.bytes_sent, log))
        if sent < self.bytes_due:
            raise Failure(f"{self.name} logged {sent:,} bytes sent, of {self.bytes_due:,} due")


class Fetchgate(Proxy):
    name = "fetchgate"

    def __init__(self, rig: Rig, setup: Setup = USUAL, tables: str = "") -> None:
        super().__init__(rig, setup)
        self.tables = tables
        if not setup.tunnel:
            self.ca = self.folder / "state/public/ca.pem"

    def command(self) -> list[str]:
        config = self.configure("fetchgate.toml", action=self.setup.action, tables=self.tables)
        return [self.rig.options.binary, "serve", "--config", config]

    def bytes_sent(self, log_line: str) -> int:
        entry = json.loads(log_line)
        # A tunnel may end in a reset, when the load generator exits.
        counts = self.setup.tunnel or (entry["outcome"], entry.get("status")) == ("allowed", 200)
        return int(entry.get("bytes") or 0) if counts else 0


class Squid(Proxy):
    name = "Squid"

    @staticmethod
    def can_run(setup: Setup) -> bool:
        return not setup.http2 and setup.threads == 1

    def command(self) -> list[str]:
        bumping = (
            f"ssl-bump tls-cert={self.ca} tls-key={self.ca.with_suffix('.key')}"
            " generate-host-certificates=on dynamic_cert_mem_cache_size=64MB"
        )
        config = self.configure(
            "squid.conf",
            port_options="" if self.setup.tunnel else bumping,
            bump="" if self.setup.tunnel else "ssl_bump bump all",
        )
        # The service name keeps its shared memory apart from that of any other Squid.
        return ["squid", "-N", "-d", "1", "-n", f"bench{os.getpid()}p{self.port}", "-f", config]

    def bytes_sent(self, log_line: str) -> int:
        status, total, head = log_line.split()[:3]
        return int(total) - int(head) if status == "200" else 0


class Nginx(Proxy):
    """A reverse proxy, except for tunnels."""

    name = "nginx"

    def __init__(self, rig: Rig, setup: Setup = USUAL) -> None:
        super().__init__(rig, setup)
        self.takes_connect = setup.tunnel

    def command(self) -> list[str]:
        template = "nginx-tunnel.conf" if self.setup.tunnel else "nginx-reverse.conf"
        server = self.configure(template, http2="on" if self.setup.http2 else "off")
        return ["nginx", "-e", "stderr", "-c", self.configure("nginx.conf", server=server)]

    def bytes_sent(self, log_line: str) -> int:
        status, body = log_line.split()[:2]
        return int(body) if status == "200" else 0


class HAProxy(Proxy):
    """A reverse proxy. It cannot answer a CONNECT itself."""

    name = "HAProxy"
    takes_connect = False

    @staticmethod
    def can_run(setup: Setup) -> bool:
        return not setup.tunnel

    def command(self) -> list[str]:
        offered = "h2,http/1.1" if self.setup.http2 else "http/1.1"
        config = self.configure("haproxy.cfg", host=HOST, offered=offered)
        identity = [(self.rig.folder / name).read_text() for name in ("origin.pem", "origin.key")]
        (self.folder / "identity.pem").write_text("".join(identity))
        self.collector = Collector(self.folder / "log.sock", self.folder / "access.log")
        return ["haproxy", "-db", "-f", config]

    def stop(self) -> None:
        self.collector.await_silence()
        super().stop()
        self.collector.stop()

    def bytes_sent(self, log_line: str) -> int:
        """With the head, since it does not count the body apart."""
        status, total = log_line.split()[:2]
        return int(total) if status == "200" else 0


KINDS: list[type[Proxy]] = [Fetchgate, Nginx, HAProxy, Squid]


def chosen(rig: Rig, setup: Setup = USUAL) -> list[Proxy]:
    """Those that the command line asks for and that can do the work, not yet started."""
    kinds = [kind for kind in KINDS if kind.name.lower() in rig.options.proxies]
    return [kind(rig, setup) for kind in kinds if kind.can_run(setup)]
