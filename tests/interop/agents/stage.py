"""Starts agents, directly or behind the relay, among the servers that they and their peers use."""

import os
import re
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from harness import tools
from harness.authority import Authority
from harness.dns import Dns
from harness.gate import PATIENCE, Fetchgate, Lines, Word, bare_environment
from harness.origin import Origin, serving
from harness.ports import reserve_port

from .model import Model

HERE = Path(__file__).parent
# Loopback, but not the one address that the policy opens.
INSIDE = "127.0.0.2"
AGENT_ENVIRONMENT = {
    "PYTHONPATH": str(HERE.parent),
    "GOOGLE_API_KEY": "dummy",
    "OPENAI_API_KEY": "dummy",
    # No telemetry, and no search for a cloud's credentials.
    "OTEL_SDK_DISABLED": "true",
    "OTEL_INSTRUMENTATION_A2A_SDK_ENABLED": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "AGNO_TELEMETRY": "false",
    "MASTRA_TELEMETRY_DISABLED": "1",
}
READY = re.compile(r"(?:Uvicorn|Agent) running on (\S+)")


@dataclass
class Agent:
    """Peers call it at `url`. `own_url` is where the agent itself listens.

    Behind the relay, a test can reach `own_url` only with --no-isolate.
    """

    url: str
    own_url: str
    output: Lines


class Stage:
    """`origin` serves files and webhooks. `inside` is the same port at a forbidden address."""

    def __init__(self, running: ExitStack, folder: Path, authority: Authority):
        self.running, self.folder, self.authority = running, folder, authority
        self.dns = running.enter_context(serving(Dns()))
        self.model = running.enter_context(serving(Model()))
        self.origin = running.enter_context(serving(Origin(authority.server_context())))
        listener = socket.create_server((INSIDE, self.origin.port))
        self.inside = running.enter_context(serving(Origin(authority.server_context(), listener)))

    def gate(self, **tables: Any) -> Fetchgate:
        config = {
            "policy": {"allow_networks": ["127.0.0.1/32"], "ports": [self.origin.port]},
            "dns": {"servers": [self.dns.address]},
            "tls": {"extra_roots": [str(self.authority.root)]},
        }
        gate = Fetchgate(Path(mkdtemp(dir=self.folder)), config | tables)
        gate.environment |= AGENT_ENVIRONMENT
        return gate

    def unguarded_environment(self) -> dict[str, str]:
        """The model's server stands as a proxy that refuses all, so nothing leaves loopback."""
        proxies = dict.fromkeys(["http_proxy", "https_proxy"], self.model.address)
        local = {"no_proxy": "127.0.0.1", "SSL_CERT_FILE": str(self.authority.root)}
        return bare_environment(self.folder) | AGENT_ENVIRONMENT | proxies | local

    def directly(self, script: Sequence[Word], *arguments: Word) -> Agent:
        """Starts `script PORT arguments…`."""
        port = reserve_port()
        output = self.start([*script, str(port), *arguments], self.unguarded_environment())
        url = output.until(READY.search)[1]
        return Agent(url, url, output)

    def behind(
        self, gate: Fetchgate, script: Sequence[Word], *arguments: Word, flags: Sequence[str] = ()
    ) -> Agent:
        """The same, under `fetchgate run --a2a`."""
        port = reserve_port()
        run = [*gate.argv, "run", "--a2a", f"0:{port}", "--allow", self.model.address, *flags, "--"]
        output = self.start([*run, *script, str(port), *arguments], gate.environment)
        relay = output.until(re.compile(r"a2a listener on (\S+)").search)[1]
        own_url = output.until(READY.search)[1]
        return Agent(f"http://{relay}", own_url, output)

    def peer(self, script: Sequence[Word], *arguments: Word) -> Agent:
        """Starts `script PORT arguments… --tls CERT KEY`, which is then at peer.test."""
        agent = self.directly(script, *arguments, "--tls", self.authority.cert, self.authority.key)
        return replace(agent, url=agent.url.replace("127.0.0.1", "peer.test"))

    def start(self, command: Sequence[Word], environment: Mapping[str, str]) -> Lines:
        process = subprocess.Popen(
            command,
            env=environment,
            cwd=environment["HOME"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self.running.callback(_stop, process)
        return Lines(process.stdout)


def script(name: str, environment: str) -> list[Word]:
    """The command for a script of this folder, on the Python of pins/ENVIRONMENT."""
    return [tools.program(environment, "python"), HERE / name]


def _stop(process: subprocess.Popen[str]) -> None:
    process.terminate()
    try:
        process.wait(PATIENCE)
    finally:
        # Its own group, which also holds the agent and the agent's tools.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
