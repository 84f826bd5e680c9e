import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import tools
from harness.authority import Authority
from harness.dns import Dns
from harness.downloaders import Downloaders
from harness.gate import Fetchgate
from harness.origin import Origin, serving
from jobs.site import Site

pytest_plugins = ["agents.fixtures", "harness.laptop"]


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def dns():
    with serving(Dns()) as server:
        yield server


@pytest.fixture
def origin(authority):
    with serving(Origin(authority.server_context())) as server:
        yield server


@pytest.fixture
def fetchgate(tmp_path_factory, authority, dns, origin):
    """Makes a Fetchgate that may reach `origin`. Keywords add to the policy's tables:

    fetchgate(policy={"max_size": "1KiB"}, rule=[{"hosts": ["api.test"], "action": "api"}]).serve()
    """

    def make(**tables):
        config = {
            "listen": {"proxy": "127.0.0.1:0"},
            "policy": {"allow_networks": ["127.0.0.1/32"], "ports": [origin.port]},
            "dns": {"servers": [dns.address]},
            "tls": {"extra_roots": [str(authority.root)]},
        }
        for name, table in tables.items():
            config[name] = config[name] | table if name in config else table
        gate = Fetchgate(tmp_path_factory.mktemp("fetchgate"), config)
        running.callback(gate.stop)
        return gate

    with ExitStack() as running:
        yield make


@pytest.fixture(scope="module")
def site(tmp_path_factory, authority):
    with ExitStack() as running:
        yield Site(running, tmp_path_factory.mktemp("site"), authority)


@pytest.fixture(scope="session")
def node_script(tmp_path_factory):
    """The command that runs a script with the packages of pins/NAME.package.json."""

    def command(script: Path, packages: str):
        # Node looks for an ES module's imports only beside and above the file.
        folder = tmp_path_factory.mktemp("node")
        (folder / "node_modules").symlink_to(tools.folder(packages) / "node_modules")
        return [tools.program("node", "node"), shutil.copy(script, folder)]

    return command


@pytest.fixture(scope="session")
def download(tmp_path_factory):
    """`download("curl", url)` is the command that writes that file to stdout."""
    return Downloaders(tmp_path_factory.mktemp("downloaders")).command
