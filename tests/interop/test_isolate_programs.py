"""Everyday programs under `run`: each is checked, or fails with a notice that names its flag."""

import hashlib
import io
import json
import os
import re
import shutil
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from desktop.client import CHROMIUM
from harness import tools
from harness.gate import NO_ISOLATE
from harness.laptop import (
    BARE,
    CURL,
    USER,
    both_modes,
    notices,
    probe,
)
from harness.network import BAD, GOOD, HOST4, ORIGIN4, PAGE, TEXT, is_whole, was_reached
from harness.ssh import HOST, Sshd
from jobs.archives import tar_gz

SERVERS = Path(__file__).parent / "servers"
BROWSE = ["--browse"]
BWRAP = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]


@pytest.fixture
def laptop(laptop):
    laptop.configure(policy={"types": ["*/*"]})
    return laptop


def assert_all_logged(laptop):
    """Nothing reached the origin without an audit line."""
    logged = [url for (url,) in laptop.audited("url")]
    assert logged
    assert len(logged) >= len(laptop.origin.requests)


def zipped(files):
    packed = io.BytesIO()
    with ZipFile(packed, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return packed.getvalue()


@both_modes
def test_yarn_4_is_checked(mode, laptop):
    manifest = {"name": "pad", "version": "1.0.0"}
    version = manifest | {"dist": {"tarball": "https://files.test/pad/-/pad-1.0.0.tgz"}}
    listing = {
        "name": "pad",
        "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": version},
        "time": {"1.0.0": "2020-01-01T00:00:00Z"},
    }
    laptop.origin.file("/pad", json.dumps(listing).encode(), "application/json")
    tarball = tar_gz("package", {"package.json": json.dumps(manifest).encode()})
    laptop.origin.file("/pad/-/pad-1.0.0.tgz", tarball)
    laptop.write("package.json", "{}")
    settings = "npmRegistryServer: https://files.test\nenableTelemetry: false\n"
    laptop.write(".yarnrc.yml", f"{settings}nodeLinker: node-modules\n")
    yarn = tools.folder("yarn") / "node_modules/@yarnpkg/cli-dist/bin/yarn.js"
    done = laptop.gate.run(tools.program("node", "node"), yarn, "add", "pad", flags=mode)
    assert done.returncode == 0
    assert json.loads((laptop.home / "node_modules/pad/package.json").read_text()) == manifest
    assert_all_logged(laptop)


@both_modes
def test_maven_is_checked(mode, laptop):
    # Resolving a parent takes no plugin.
    model, name = (
        "<modelVersion>4.0.0</modelVersion>",
        "<groupId>acme</groupId><version>1</version>",
    )
    base = f"{name}<artifactId>base</artifactId>"
    parent = f"<project>{model}{base}<packaging>pom</packaging></project>".encode()
    laptop.origin.file("/acme/base/1/base-1.pom", parent, "text/xml")
    digest = hashlib.sha1(parent).hexdigest().encode()
    laptop.origin.file("/acme/base/1/base-1.pom.sha1", digest, "text/plain")
    central = "<repository><id>central</id><url>https://files.test</url></repository>"
    own = f"<artifactId>app</artifactId><repositories>{central}</repositories>"
    laptop.write("pom.xml", f"<project>{model}<parent>{base}</parent>{own}</project>")
    laptop.gate.environment |= {
        "JAVA_HOME": str(tools.folder("maven") / "lib/jvm"),
        "MAVEN_OPTS": f"-XX:TieredStopAtLevel=1 -Duser.home={laptop.home}",
    }
    done = laptop.gate.run(tools.program("maven", "mvn"), "--batch-mode", "validate", flags=mode)
    assert done.returncode == 0
    assert (laptop.home / ".m2/repository/acme/base/1/base-1.pom").read_bytes() == parent
    assert_all_logged(laptop)


@both_modes
def test_micromamba_is_checked(mode, laptop):
    package = {"name": "pad", "version": "1.0", "build": "0", "build_number": 0, "depends": []}
    for subdir in ("noarch", "linux-64", "linux-aarch64"):
        packages = {"pad-1.0-0.tar.bz2": package} if subdir == "noarch" else {}
        listing = json.dumps({"info": {"subdir": subdir}, "packages": packages}).encode()
        laptop.origin.file(f"/channel/{subdir}/repodata.json", listing, "application/json")
    micromamba = shutil.copy(shutil.which("micromamba"), laptop.home)
    channel = ["--override-channels", "--channel", "https://files.test/channel"]
    create = [micromamba, "create", "--dry-run", "--json", "--name", "new", *channel, "pad"]
    done = laptop.gate.run(*create, flags=mode)
    assert [each["name"] for each in json.loads(done.stdout)["actions"]["LINK"]] == ["pad"]
    assert_all_logged(laptop)


@pytest.mark.parametrize("client", ["pyarrow", "aiohttp_defaults", "node20-fetch"])
def test_a_client_that_ignores_the_proxy_is_checked_with_no_flag(client, laptop, programs):
    laptop.configure(policy={"types": ["text/plain"]})
    laptop.origin.file("/bucket/bad.txt", PAGE.encode(), "text/html")
    whole = {"Content-Range": f"bytes 0-{len(TEXT) - 1}/{len(TEXT)}"}
    laptop.origin.routes["/bucket/good.txt"] = lambda exchange: exchange.reply(
        TEXT.encode(), "text/plain", *([206, whole] if exchange.headers["Range"] else [])
    )
    laptop.gate.environment["AWS_EC2_METADATA_DISABLED"] = "true"
    good, bad = (
        programs.command(client, f"https://files.test/bucket/{it}.txt") for it in ("good", "bad")
    )
    assert is_whole(laptop.isolated(*good))
    refused = laptop.isolated(*bad)
    assert (refused.returncode != 0, refused.stdout) == (True, "")
    assert "type_not_allowed" in notices(refused.stderr)
    assert_all_logged(laptop)


@both_modes
def test_go_get_succeeds_with_no_false_notice(mode, laptop):
    names = [f"hosts.test/m{nth}" for nth in range(4)]
    for name in names:
        module = f"module {name}\n"
        source = {f"{name}@v1.0.0/go.mod": module, f"{name}@v1.0.0/m.go": "package m\n"}
        laptop.origin.file(f"/{name}/@v/list", b"v1.0.0\n", "text/plain")
        laptop.origin.file(f"/{name}/@v/v1.0.0.info", b'{"Version": "v1.0.0"}', "application/json")
        laptop.origin.file(f"/{name}/@v/v1.0.0.mod", module.encode(), "text/plain")
        laptop.origin.file(f"/{name}/@v/v1.0.0.zip", zipped(source), "application/zip")
    laptop.gate.environment |= {"GOPROXY": "https://files.test", "GOSUMDB": "off"}
    # Whether Go opens a connection that it then does not use is a race.
    for nth in range(4):
        module = laptop.write("app/go.mod", "module app\n")
        go = ["env", f"GOMODCACHE={laptop.home}/cache{nth}", tools.program("go", "go"), "-C", "app"]
        done = laptop.gate.run(*go, "get", *names, flags=[*mode, *BROWSE])
        assert all(name in module.read_text() for name in names)
        assert "certificate" not in done.stderr


def test_chromium_is_checked(laptop):
    if not os.path.exists(CHROMIUM):
        pytest.skip("Ubuntu's Chromium is a snap")
    page = b"<!DOCTYPE html><body><script>document.write(6 * 7)</script>"
    laptop.origin.file("/page", page, "text/html")
    # It calls its maker, whose names this network does not know.
    browser = [CHROMIUM, "--headless", "--disable-gpu", "--dump-dom", "https://files.test/page"]
    done = laptop.isolated(*BARE, f"HOME={laptop.home}", *browser, flags=BROWSE)
    assert "</script>42" in done.stdout
    assert ("https://files.test/page", None) in laptop.audited("url", "code")


def test_apt_over_http_needs_allow_http(laptop):
    mirror = laptop.serve_files(ORIGIN4, 80, tls=False)
    mirror.file("/./Packages", b"Package: pad\nVersion: 1.0\nArchitecture: all\n\n", "text/plain")
    mirror.routes["/Packages"] = mirror.routes["/./Packages"]
    laptop.write("apt/etc/apt/sources.list", "deb [trusted=yes] http://files.test/ ./\n")
    laptop.write("apt/var/lib/apt/lists/partial/.keep", "")
    settings = f'Dir "{laptop.home}/apt"; Dir::Cache ""; Acquire::Retries 0;\n'
    laptop.gate.environment["APT_CONFIG"] = str(laptop.write("apt.conf", settings))
    update = ["sh", "-c", "apt-get update --error-on=any >&2 && apt-cache pkgnames pad"]
    assert laptop.isolated(*update, flags=[*BROWSE, "--allow-http"]).stdout == "pad\n"
    connections = mirror.connections
    for before in (["env", "-u", "http_proxy"], []):
        refused = laptop.isolated(*before, *update, flags=BROWSE)
        assert (refused.returncode != 0, mirror.connections) == (True, connections)
        assert "--allow-http" in refused.stderr


def test_ssh_is_refused_with_a_notice_and_works_with_that_tunnel(laptop):
    sshd = laptop.serve(Sshd(laptop))
    laptop.host.run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/etc/ssh/ssh_config.d")
    alias = f"Host forge\nHostName {HOST}\n"
    laptop.host.run("tee", "/etc/ssh/ssh_config.d/company.conf", input=alias)
    ssh = ["ssh", "forge", "echo", "welcome"]
    refused = laptop.isolated(*ssh)
    assert (refused.stdout, sshd.connections) == ("", 0)
    assert f"--tunnel {HOST}:22" in refused.stderr
    assert ("port_not_allowed",) in laptop.audited("code")

    done = laptop.isolated(*ssh, flags=["--tunnel", f"{HOST}:22"])
    assert (done.stdout, sshd.connections) == ("welcome\n", 1)
    assert "pushes" in notices(done.stderr)

    other = laptop.isolated("ssh", "api.test", "true", flags=["--tunnel", f"{HOST}:22"])
    assert "--tunnel api.test:22" in other.stderr
    assert sshd.connections == 1


@pytest.mark.parametrize(
    ("host", "forward"), [("localhost", "6379"), ("db.test", "db.test:6379")], ids=["own", "remote"]
)
def test_a_database_is_refused_with_a_notice_and_works_with_that_forward(host, forward, laptop):
    machine, address = (
        (laptop.host, "127.0.0.1") if host == "localhost" else (laptop.outside, ORIGIN4)
    )
    options = ["--bind", address, "--protected-mode", "no", "--save", ""]
    server = laptop.spawn(*machine.enter, tools.program("servers", "redis-server"), *options)
    assert any("Ready to accept" in line for line in server.stdout)
    count = [tools.program("servers", "redis-cli"), "-h", host, "incr", "visits"]
    refused = laptop.isolated(*count)
    assert refused.returncode != 0
    assert f"--forward {forward}" in refused.stderr
    assert ("port_not_allowed",) in laptop.audited("code")
    assert laptop.isolated(*count, flags=["--forward", forward]).stdout == "1\n"


def test_bubblewrap_needs_nested_and_stays_behind_fetchgate(laptop):
    refused = laptop.isolated(*BWRAP, "true")
    assert refused.returncode != 0
    assert "--nested" in notices(refused.stderr)
    done = laptop.isolated(*BWRAP, "--share-net", *BARE, *CURL, GOOD, flags=["--nested"])
    assert is_whole(done)
    assert "--nested" not in done.stderr
    assert_all_logged(laptop)
    assert laptop.isolated(*BWRAP, "true", flags=["--nested"]).returncode == 0


def test_sudo_fails_with_a_notice(laptop):
    done = laptop.isolated("sudo", "--non-interactive", "true")
    assert done.returncode != 0
    assert re.search("sudo.*--no-isolate", notices(done.stderr))
    assert "sudo" not in notices(laptop.isolated("sh", "-c", "command -v sudo; false").stderr)


def test_the_ssh_agent_is_closed_with_a_notice_and_opens_with_that_socket(laptop):
    path = laptop.home / "s"
    assert laptop.spawn(*laptop.user, "ssh-agent", "-D", "-a", path).stdout.readline()
    laptop.gate.environment["SSH_AUTH_SOCK"] = str(path)
    refused = laptop.isolated("ssh-add", "-l")
    assert "no identities" not in refused.stdout
    assert f"--socket {path}" in notices(refused.stderr)
    assert "no identities" in laptop.isolated("ssh-add", "-l", flags=["--socket", str(path)]).stdout


@both_modes
@pytest.mark.parametrize("variable", ["CURL_CA_BUNDLE", "SSL_CERT_FILE"])
def test_a_root_in_the_users_own_variable_is_kept(variable, mode, laptop):
    laptop.configure(tls={"extra_roots": []})
    flags = [*mode, "--tunnel", "files.test"]
    assert "certificate" in laptop.gate.run(*CURL, BAD, flags=flags).stderr
    laptop.gate.environment[variable] = str(laptop.root)
    assert laptop.gate.run(*CURL, BAD, flags=flags).stdout == PAGE


@pytest.mark.parametrize("flags", [[], ["--nested"]], ids=["default", "nested"])
def test_an_account_from_userdb_keeps_its_name(flags, laptop):
    laptop.replace("/etc/passwd", "")
    laptop.replace("/etc/nsswitch.conf", "passwd: files systemd\n")
    laptop.host.run("mount", "-t", "tmpfs", "tmpfs", "/run")
    laptop.host.run("install", "-d", "-o", str(USER), "/run/systemd/userdb")
    assert laptop.directly("whoami").returncode != 0
    service = laptop.spawn(*laptop.user, sys.executable, SERVERS / "userdb.py", "ada")
    assert service.stdout.readline()
    assert laptop.directly("whoami").stdout == "ada\n"
    assert laptop.isolated("whoami", flags=flags).stdout == "ada\n"


def test_a_refused_name_gets_a_hint_that_opens_it(laptop):
    laptop.configure(policy={"allow_networks": []})
    refused = laptop.isolated(*BARE, *CURL, GOOD, flags=BROWSE)
    assert "address_blocked" in notices(refused.stderr)
    assert "POST" not in refused.stderr
    assert re.search("--allow |allow_networks", refused.stderr)


def test_the_run_table_says_what_the_flags_say(laptop):
    laptop.serve_files("127.0.0.1", 5432, tls=False)
    laptop.serve_files(ORIGIN4, 5433, tls=False)
    service = laptop.listen_unix(laptop.home / "s")
    laptop.write("index.html", "published")
    script = """
        bwrap --dev-bind / / true && "$@" || exit
        curl -sS http://localhost:5432/bad.txt
        env -i curl -sS http://db.test:5433/bad.txt
        echo
        exec "$1" -u -m http.server 3000
    """
    table = {
        "isolate": True,
        "nested": True,
        "forward": [5432, "db.test:5433"],
        "publish": ["0.0.0.0:8080:3000"],
        "sockets": ["s"],
        "command": ["sh", "-c", script, "-", *map(str, probe("unix", "s"))],
    }
    laptop.configure(run=table)
    gate = laptop.spawn(*laptop.gate.argv, "run")
    assert gate.stdout.readline() == f"{PAGE}{PAGE}\n"
    assert was_reached(service)
    assert gate.stdout.readline()
    assert laptop.outside.run(*BARE, *CURL, f"http://{HOST4}:8080") == "published"


@pytest.mark.parametrize(
    ("isolate", "flags", "is_isolated"),
    [
        ("auto", [], True),
        (False, [], False),
        (False, ["--isolate"], True),
        (True, NO_ISOLATE, False),
    ],
)
def test_a_flag_wins_over_the_run_table(isolate, flags, is_isolated, laptop):
    laptop.configure(run={"isolate": isolate})
    network = ["readlink", "/proc/self/ns/net"]
    done = laptop.gate.run(*network, flags=flags)
    assert done.returncode == 0
    assert (done.stdout != laptop.directly(*network).stdout) == is_isolated


def wrapped_server(laptop, *flags, outer=()):
    """An agent under `run` starts a server that `wrap` has put behind fetchgate."""
    server = ["sh", "-c", "echo started >&2; exec cat"]
    return laptop.isolated(os.environ["FETCHGATE"], "mcp", *flags, "--", *server, flags=outer)


def test_a_wrapped_mcp_server_starts_under_a_run_with_the_same_policy(laptop):
    assert "started\n" in wrapped_server(laptop, "--config", laptop.gate.file).stderr


@pytest.mark.parametrize("outer", [[], ["--nested"]], ids=["default", "nested"])
def test_a_guard_inside_a_run_gives_no_false_advice(outer, laptop):
    errors = wrapped_server(laptop, "--guard", outer=outer).stderr
    assert "started\n" in errors
    assert "tried sudo" not in errors
    assert ("Give that run --nested" in notices(errors)) == (not outer)
