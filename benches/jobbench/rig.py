"""The servers at the far end of a link, and the two ways to run a job at the near end."""

import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory

from harness.dns import Dns
from harness.gate import Fetchgate, Word, bare_environment
from harness.origin import serving
from jobs.site import TRUST_VARIABLES
from proxybench.failure import Failure
from proxybench.server import Server

from .job import Job
from .link import Link

SYSTEM_ROOTS = Path("/etc/ssl/certs/ca-certificates.crt")


class Rig:
    """`shared` has the certificates and files/. `folder` gets the logs of both ends."""

    def __init__(self, stack: ExitStack, link: Link, shared: Path, folder: Path) -> None:
        self.link, self.shared, self.folder = link, shared, folder
        self.serve(stack)
        link.client.use_resolver(link.address, folder)
        root, roots = shared / "ca.pem", folder / "roots.pem"
        # With the system's roots, which a client also has to load when there is no proxy.
        roots.write_bytes(SYSTEM_ROOTS.read_bytes() + root.read_bytes())
        self.trust = dict.fromkeys(TRUST_VARIABLES, str(roots)) | {"NODE_EXTRA_CA_CERTS": str(root)}
        policy = {"policy": {"allow_networks": [f"{link.address}/32"]}}
        self.gate = Fetchgate(folder, policy | {"tls": {"extra_roots": [str(root)]}})

    def serve(self, stack: ExitStack) -> None:
        listener = self.link.origin.listen(self.link.address, 53, socket.SOCK_DGRAM)
        stack.enter_context(serving(Dns(listener))).addresses = [self.link.address]
        cgi = stack.enter_context(socket.socket(socket.AF_UNIX))
        cgi.bind(str(self.folder / "cgi"))
        cgi.listen()
        wrapper = subprocess.Popen(
            ["fcgiwrap"], stdin=cgi.fileno(), env=bare_environment(self.folder)
        )
        stack.enter_context(wrapper)
        stack.callback(wrapper.kill)
        programs = subprocess.check_output(["git", "--exec-path"], text=True).strip()
        template = Template(Path(__file__).with_name("origin.conf").read_text())
        config = self.folder / "origin.conf"
        config.write_text(
            template.safe_substitute(folder=self.folder, rig=self.shared, git_programs=programs)
        )
        with self.link.origin.visited():
            stack.callback(
                Server(["nginx", "-e", "stderr", "-c", str(config)], self.folder, 443).stop
            )

    def directly(self, job: Job) -> float:
        return self.seconds(job, [], self.trust)

    def through_fetchgate(self, job: Job, flags: list[str]) -> float:
        return self.seconds(
            job, [*self.gate.argv, "run", "--browse", "--isolate", *flags, "--"], {}
        )

    def seconds(self, job: Job, prefix: list[Word], variables: dict[str, str]) -> float:
        command = [*self.link.client.enter, *prefix, *job.command]
        with TemporaryDirectory(dir=self.folder) as home:
            environment = bare_environment(Path(home)) | variables
            start = time.perf_counter()
            done = subprocess.run(
                command,
                cwd=home,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            seconds = time.perf_counter() - start
            if done.returncode:
                raise Failure(f"{job.title}: exit status {done.returncode}\n{done.stdout}")
            job.verify(Path(home))
        with (self.folder / "client.log").open("a") as log:
            print(*command, f"\n{done.stdout}", file=log)
        self.link.check_for_loss()
        return seconds
