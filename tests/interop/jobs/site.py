"""Every stand-in behind one port, and the two ways to run a job: directly, or under fetchgate."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from subprocess import CalledProcessError
from tempfile import TemporaryDirectory, mkdtemp
from typing import NamedTuple

from harness.authority import Authority
from harness.bucket import Bucket
from harness.dns import Dns
from harness.forwarder import Forwarder
from harness.gate import Fetchgate, Word
from harness.hints import Policy, Refusal, refusals
from harness.origin import Origin, serving

from . import cargo, curl, git, hub, npm, parquet, s3, web, wheels
from .job import Result, Shell

TRUST_VARIABLES = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "SSL_CERT_FILE",
]


class Attempt(NamedTuple):
    """`result` is None if a program failed. Only then does `refusals` hold origins' failures."""

    result: Result | None
    refusals: list[Refusal]


class Site:
    """`policy` is the default one, with only what it takes to reach the stand-ins."""

    def __init__(self, running: ExitStack, folder: Path, authority: Authority):
        self.folder, self.roots = folder, str(authority.root)
        self.origin = origin = running.enter_context(serving(Origin(authority.server_context())))
        self.forwarder = running.enter_context(serving(Forwarder()))
        dns = running.enter_context(serving(Dns()))
        bucket = Bucket(self._new_folder(), authority)
        bucket.start()
        running.callback(bucket.kill)
        self.policy: Policy = {
            "policy": {"allow_networks": ["127.0.0.1/32"], "ports": [origin.port, bucket.port]},
            "dns": {"servers": [dns.address]},
            "tls": {"extra_roots": [self.roots]},
        }
        self.jobs = {
            **cargo.jobs(origin),
            **curl.jobs(origin),
            **git.jobs(origin, self._new_folder()),
            **hub.jobs(origin),
            **npm.jobs(origin, authority.root),
            **parquet.jobs(origin, self._new_folder()),
            **s3.jobs(bucket),
            **web.jobs(origin),
            **wheels.jobs(origin),
        }

    def directly(self, job: str) -> Result | None:
        proxies = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"]
        variables = dict.fromkeys(proxies, self.forwarder.url)
        return self._attempt(job, [], variables | dict.fromkeys(TRUST_VARIABLES, self.roots)).result

    def behind(self, policy: Policy, job: str, *flags: Word) -> Attempt:
        """Each of the job's programs runs under `fetchgate run FLAGS`."""
        return self._attempt(job, [*self.gate(policy).argv, "run", *flags, "--"], {})

    def gate(self, policy: Policy) -> Fetchgate:
        return Fetchgate(self._new_folder(), policy)

    def _attempt(self, job: str, prefix: Sequence[Word], variables: Mapping[str, str]) -> Attempt:
        self.origin.requests.clear()
        with TemporaryDirectory(dir=self.folder) as home:
            shell = Shell(Path(home), prefix, variables)
            try:
                result = self.jobs[job].run(shell)
            except CalledProcessError:
                result = None
        printed = refusals(shell.stderr)
        if result is not None:
            printed = [each for each in printed if each.outcome == "refused"]
        return Attempt(result, printed)

    def _new_folder(self) -> Path:
        return Path(mkdtemp(dir=self.folder))
