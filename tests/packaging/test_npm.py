"""The npm packages, and the launcher that stands between the caller and the binary."""

import json
import os
import platform
import pty
import signal
import subprocess
import tarfile
from contextlib import contextmanager, suppress

import pytest

from harness import tools
from harness.gate import PATIENCE, Lines, bare_environment, finish
from harness.origin import Origin, serving

pytestmark = pytest.mark.release

PLATFORM = "linux-" + {"x86_64": "x64", "aarch64": "arm64"}[platform.machine()]
PASSED = ["HUP", "INT", "QUIT", "TERM", "USR1", "USR2"]
# In place of the binary: it prints the name of each signal that it gets.
SIGNAL_PRINTER = f"""#!/bin/sh
for name in {" ".join(PASSED)}; do trap "echo $name" $name; done
echo ready
while :; do sleep 0.05; done
"""


@pytest.fixture(params=["node", "node20"])
def environment(request, tmp_path):
    path = f"{tools.folder(request.param)}/bin:{os.environ['PATH']}"
    return bare_environment(tmp_path) | {"PATH": path, "npm_config_update_notifier": "false"}


@pytest.fixture
def packages(dist, version):
    return [dist / f"fetchgate-{name}-{version}.tgz" for name in ("cli", PLATFORM)]


@pytest.fixture
def launcher(packages, environment, tmp_path):
    install = ["npm", "install", "--global", "--offline", "--prefix", tmp_path, *packages]
    finish(install, environment).check_returncode()
    return tmp_path / "bin/fetchgate"


@pytest.fixture
def binary(launcher, tmp_path):
    return tmp_path / "lib/node_modules/@fetchgate" / PLATFORM / "fetchgate"


@pytest.fixture
def registry(packages):
    """The URL of an npm registry that has only these packages."""
    with serving(Origin(None)) as server:
        for package in packages:
            fields = manifest(package)
            server.file(f"/{package.name}", package.read_bytes())
            fields["dist"] = {"tarball": server.url(f"/{package.name}", "127.0.0.1")}
            name, version = fields["name"], fields["version"]
            listing = {
                "name": name,
                "dist-tags": {"latest": version},
                "versions": {version: fields},
            }
            server.file(
                f"/{name.replace('/', '%2f')}", json.dumps(listing).encode(), "application/json"
            )
        yield server.url("/", "127.0.0.1")


def manifest(package):
    with tarfile.open(package) as archive:
        return json.load(archive.extractfile("package/package.json"))


@contextmanager
def started(command, environment, stdin=subprocess.DEVNULL):
    """Yields the process and its lines, once it is ready. `command` must start a session."""
    process = subprocess.Popen(
        command, env=environment, stdin=stdin, stdout=subprocess.PIPE, text=True
    )
    try:
        lines = iter(Lines(process.stdout))
        assert next(lines) == "ready\n"
        yield process, lines
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait(PATIENCE)


def test_no_package_has_a_script_and_the_binarys_names_its_platform(packages, version):
    launcher, binary = map(manifest, packages)
    assert "scripts" not in launcher | binary
    assert launcher["optionalDependencies"][binary["name"]] == version
    assert "-".join([*binary["os"], *binary["cpu"]]) == PLATFORM
    names = [launcher["name"], *launcher["optionalDependencies"]]
    assert all(name.startswith("@fetchgate/") for name in names)


def test_npx_finds_the_binary_in_a_registry(registry, environment, assert_gets_a_file):
    assert_gets_a_file("npx", "--yes", f"--registry={registry}", "@fetchgate/cli", **environment)


def test_npx_runs_the_files(packages, environment, assert_gets_a_file):
    files = [f"--package={package}" for package in packages]
    assert_gets_a_file("npx", "--yes", "--offline", *files, "fetchgate", **environment)


def test_arguments_stdio_and_the_exit_status_pass_through(launcher, environment):
    command = ["sh", "-c", 'cat; echo "$0" >&2; exit 42', "two  words"]
    text = "more than a pipe holds\n" * 50_000

    done = finish([launcher, "run", "--", *command], environment, text)

    assert (done.returncode, done.stdout) == (42, text)
    assert "two  words\n" in done.stderr


def test_an_mcp_client_is_answered_on_stdio(launcher, environment):
    answer = {"jsonrpc": "2.0", "id": 1, "result": {}}
    server = ["sh", "-c", 'read -r request && echo "$0" && cat', json.dumps(answer)]
    ping = '{"jsonrpc":"2.0","id":1,"method":"ping"}\n'

    done = finish([launcher, "mcp", "--", *server], environment, ping)

    assert (done.returncode, json.loads(done.stdout)) == (0, answer)


def test_every_signal_that_run_passes_on_reaches_its_command(launcher, environment):
    command = ["setsid", launcher, "run", "--", "sh", "-c", SIGNAL_PRINTER]
    with started(command, environment) as (process, lines):
        for name in PASSED:
            process.send_signal(signal.Signals[f"SIG{name}"])
            assert next(lines) == f"{name}\n"


def test_ctrl_c_reaches_the_binary_once(launcher, binary, environment):
    binary.write_text(SIGNAL_PRINTER)
    keyboard, terminal = pty.openpty()
    with (
        open(keyboard, "wb", buffering=0) as keys,
        open(terminal) as stdin,
        started(["setsid", "--ctty", launcher], environment, stdin) as (process, lines),
    ):
        # Held back, so that a second interrupt could not merge with the terminal's.
        process.send_signal(signal.SIGSTOP)
        keys.write(b"\x03")
        assert next(lines) == "INT\n"
        process.send_signal(signal.SIGCONT)
        for _ in range(2):
            process.terminate()
            assert next(lines) == "TERM\n"


@pytest.mark.parametrize("name", ["TERM", "KILL"])
def test_the_launcher_dies_of_the_signal_that_killed_the_binary(
    launcher, binary, environment, name
):
    binary.write_text(f"#!/bin/sh\nkill -{name} $$\n")
    assert finish([launcher], environment).returncode == -signal.Signals[f"SIG{name}"]


@pytest.mark.parametrize(
    ("system", "advice"),
    [
        ({"platform": "win32", "arch": "x64"}, "inside WSL"),
        ({"platform": "freebsd", "arch": "x64"}, "no binary for freebsd-x64"),
        (
            {"platform": "darwin", "arch": "arm64"},
            "@fetchgate/darwin-arm64, which holds the binary",
        ),
    ],
)
def test_a_platform_without_a_binary_is_told_why(launcher, environment, tmp_path, system, advice):
    disguise = tmp_path / "disguise.js"
    properties = {name: {"value": value} for name, value in system.items()}
    disguise.write_text(f"Object.defineProperties(process, {json.dumps(properties)});")

    done = finish(["node", "--require", disguise, launcher], environment)

    assert (done.returncode, done.stdout) == (1, "")
    (line,) = done.stderr.splitlines()
    assert advice in line
