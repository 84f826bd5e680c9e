"""The archive, the wheel and their checksums."""

import os
import platform
import shutil
import sys
import zipfile

import pytest

from checkout import output
from harness import tools
from harness.origin import Origin, serving

pytestmark = pytest.mark.release

MACHINE = platform.machine()


@pytest.fixture
def unpacked(dist, version, tmp_path):
    name = f"fetchgate-{version}-{MACHINE}-unknown-linux-musl"
    output("tar", "-xzf", dist / f"{name}.tar.gz", cwd=tmp_path)
    return tmp_path / name


@pytest.fixture
def wheel(dist):
    (file,) = dist.glob("*.whl")
    return file


def test_every_file_has_a_checksum_that_holds(dist):
    checked = output("sha256sum", "--check", "--strict", "SHA256SUMS", cwd=dist).splitlines()
    assert sorted(checked) == sorted(f"{file.name}: OK" for file in dist.glob("fetchgate*"))
    assert len(checked) == 4


def test_the_archives_binary_serves_a_fetch(unpacked, assert_serves_a_fetch):
    assert_serves_a_fetch(unpacked / "fetchgate")


def test_the_binary_asks_for_no_loader_and_no_library(unpacked):
    headers = output("readelf", "--program-headers", "--dynamic", unpacked / "fetchgate")
    assert "LOAD" in headers
    assert "INTERP" not in headers
    assert "NEEDED" not in headers


@pytest.mark.root
def test_the_c_librarys_resolver_works_on_a_system_with_no_libraries(unpacked):
    # An MCP server's name is looked up by getaddrinfo, for which a static glibc loads modules.
    (unpacked / "etc").mkdir()
    (unpacked / "etc/hosts").write_text("127.0.0.1 server.test\n")
    (unpacked / "etc/resolv.conf").write_text("nameserver 127.0.0.1\n")
    (unpacked / "etc/nsswitch.conf").write_text("hosts: mdns4_minimal resolve\n")
    (unpacked / "etc/ssl/certs").mkdir(parents=True)
    shutil.copy("/etc/ssl/certs/ca-certificates.crt", unpacked / "etc/ssl/certs")
    (unpacked / "tmp").mkdir()
    inside = ["env", "-i", "HOME=/", shutil.which("chroot"), unpacked, "/fetchgate"]

    with serving(Origin(None)) as server:
        server.file("/mcp", b'{"jsonrpc":"2.0","id":1,"result":{}}', "application/json")
        ping = '{"jsonrpc":"2.0","id":1,"method":"ping"}\n'
        answer = output(*inside, "mcp", "--url", server.url("/mcp", "server.test"), input=ping)

    assert '"result"' in answer
    assert [request.path for request in server.requests] == ["/mcp"]


def test_the_wheel_holds_the_same_binary_and_licences_as_the_archive(wheel, unpacked):
    with zipfile.ZipFile(wheel) as archive:
        held = {os.path.basename(name): archive.read(name) for name in archive.namelist()}
    for name in ["fetchgate", "LICENSE-APACHE", "LICENSE-MIT"]:
        assert held[name] == (unpacked / name).read_bytes(), name


@pytest.mark.parametrize("system", ["manylinux_2_17", "musllinux_1_1"])
def test_pip_picks_the_wheel_for_either_c_library(wheel, tmp_path, system):
    source = ["--no-index", "--find-links", wheel.parent, "--only-binary=:all:"]
    wanted = [f"--platform={system}_{MACHINE}", "fetchgate-proxy"]
    output(sys.executable, "-m", "pip", "--isolated", "download", *source, *wanted, cwd=tmp_path)
    assert (tmp_path / wheel.name).is_file()


def test_pip_installs_the_wheel(dist, tmp_path, assert_serves_a_fetch):
    output(sys.executable, "-m", "venv", tmp_path)
    source = ["--no-index", "--find-links", dist]
    output(tmp_path / "bin/pip", "--isolated", "install", *source, "fetchgate-proxy", cwd=tmp_path)

    assert_serves_a_fetch(tmp_path / "bin/fetchgate")


def test_uvx_runs_the_wheel(dist, assert_gets_a_file):
    source = ["--no-index", "--find-links", dist]
    uvx = tools.program("python", "uvx")
    assert_gets_a_file(
        uvx, *source, "--from=fetchgate-proxy", "fetchgate", UV_PYTHON=sys.executable
    )
