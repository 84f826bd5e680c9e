"""Under isolation, a client that knows of no proxy works, and is checked."""

import pytest

from harness.gate import NO_ISOLATE, PATIENCE
from harness.laptop import BARE, CURL, both_ways, probe
from harness.network import (
    BAD,
    DECOY4,
    DECOY6,
    GOOD,
    HOST4,
    ORIGIN4,
    ORIGIN6,
    PAGE,
    TEXT,
    is_whole,
    was_reached,
)
from jobs.parquet import duckdb

# conda's Python and Java bring their own CAs, and Debian's read the system's.
SYSTEM_BUILDS = {
    "aiohttp_defaults": "/usr/bin/python3",
    "java-HttpClient": "/usr/lib/jvm/default-java/bin/java",
}
# Node has its CAs compiled in.
ONLY_NODE_CA = ["sh", "-c", 'exec env -i NODE_EXTRA_CA_CERTS="$NODE_EXTRA_CA_CERTS" "$@"', "-"]


@pytest.mark.parametrize("address", [ORIGIN4, ORIGIN6])
@pytest.mark.parametrize(
    "client", ["curl", "aiohttp_defaults", "node20-fetch", "java-HttpClient", "go"]
)
def test_a_client_with_an_empty_environment_is_checked(client, address, laptop, programs):
    def download(url):
        program, *arguments = programs.command(client, url)
        emptied = ONLY_NODE_CA if client == "node20-fetch" else BARE
        return laptop.isolated(
            *emptied, SYSTEM_BUILDS.get(client, program), *arguments, flags=["--quiet"]
        )

    laptop.serve_files(ORIGIN6)
    laptop.true_dns.addresses = [address]
    assert is_whole(download(GOOD))
    refused = download(BAD)
    assert refused.returncode != 0
    assert "type_not_allowed" in refused.stdout + refused.stderr
    assert laptop.audited("code", "address") == [(None, address), ("type_not_allowed", address)]


@pytest.mark.parametrize("client", ["aiohttp_defaults", "node20-fetch", "java-HttpClient"])
def test_with_the_variables_a_client_needs_no_system_build(client, laptop, programs):
    assert is_whole(laptop.isolated(*programs.command(client, GOOD)))
    assert laptop.audited("code", "address") == [(None, ORIGIN4)]


def test_the_variables_name_the_proxy_and_spare_the_commands_own_loopback(laptop):
    proxy, spared = laptop.isolated("printenv", "HTTPS_PROXY", "NO_PROXY").stdout.split()
    assert proxy.startswith("http://127.0.0.1:")
    assert {"localhost", "127.0.0.1", "::1", HOST4} <= set(spared.split(","))


@both_ways
@pytest.mark.parametrize("client", ["apt", "duckdb", "hashed-folder"])
def test_the_ca_is_trusted_with_no_setting(client, before, laptop):
    url, saved = "https://files.test/table.csv", laptop.home / "saved"
    laptop.origin.file("/table.csv", b"id\n1\n", "text/csv")
    laptop.configure(policy={"types": ["*/*"]})
    command = {
        "apt": ["/usr/lib/apt/apt-helper", "download-file", url, saved],
        "duckdb": duckdb(f"COPY (FROM '{url}') TO 'saved' (FORMAT csv)"),
        # The bundle that it is given lacks fetchgate's CA.
        "hashed-folder": [
            *CURL,
            "--cacert",
            laptop.root,
            "--capath",
            "/etc/ssl/certs",
            "-o",
            saved,
            url,
        ],
    }[client]
    assert laptop.isolated(*before, *command).returncode == 0
    assert saved.read_text() == "id\n1\n"


@pytest.mark.parametrize("addresses", [[ORIGIN4], [ORIGIN6]], ids=" ".join)
def test_a_fetcher_that_checks_addresses_itself_sees_the_real_ones(addresses, laptop):
    laptop.serve_files(ORIGIN6)
    laptop.true_dns.addresses = addresses
    assert is_whole(laptop.isolated(*probe("careful_fetch", "files.test", "/good.txt", *addresses)))
    refused = laptop.isolated(*probe("careful_fetch", "files.test", "/bad.txt", *addresses))
    assert "type_not_allowed" in refused.stdout


@pytest.mark.parametrize("dialled", [DECOY4, DECOY6])
@pytest.mark.parametrize(("scheme", "port"), [("https", 443), ("https", 8443), ("http", 80)])
def test_each_open_port_is_judged_by_name_whatever_is_dialled(scheme, port, dialled, laptop):
    laptop.configure(policy={"allow_http": True, "ports": [443, 8443]})
    if port != 443:
        laptop.serve_files(ORIGIN4, port, tls=scheme == "https")
    decoy, site = laptop.listen(dialled, port), f"{scheme}://files.test:{port}"
    curl = [*BARE, *CURL, "--resolve", f"files.test:{port}:{dialled}"]
    assert is_whole(laptop.isolated(*curl, f"{site}/good.txt"))
    assert "type_not_allowed" in laptop.isolated(*curl, f"{site}/bad.txt").stdout
    assert not was_reached(decoy)
    laptop.start(*curl, f"{site}/good.txt", flags=NO_ISOLATE)
    assert was_reached(decoy, within=PATIENCE)


@both_ways
def test_a_tunnel_is_untouched(before, laptop):
    pinned = [*before, *CURL, "--cacert", laptop.root, "--capath", laptop.temporary, BAD]
    assert laptop.isolated(*pinned, flags=["--tunnel", "files.test"]).stdout == PAGE
    assert "certificate" in laptop.isolated(*pinned).stderr


@both_ways
def test_browse_passes_a_redirect_on_and_refuses_a_write(before, laptop):
    laptop.configure(policy={"types": ["*/*"]})
    laptop.origin.routes["/moved"] = lambda exchange: exchange.redirect("https://api.test/good.txt")
    curl = [*before, *CURL, "--location", "--write-out", "%{num_redirects}"]
    done = laptop.isolated(*curl, "https://files.test/moved", flags=["--browse"])
    assert done.stdout == TEXT + "1"
    done = laptop.isolated(*curl, "--data", "x", GOOD, flags=["--browse"])
    assert "method_not_allowed" in done.stdout
    assert {request.method for request in laptop.origin.requests} == {"GET"}


def test_a_captured_connection_counts_as_the_client_of_the_token(laptop):
    token = "a-token-that-is-long-enough"
    (laptop.home / "token").write_text(token)
    laptop.configure(
        policy={"action": "deny"},
        client=[{"name": "agent", "token": {"file": "token"}}],
        rule=[{"clients": ["agent"], "action": "fetch"}],
    )
    assert laptop.isolated(*BARE, *CURL, GOOD).returncode != 0
    laptop.gate.environment["FETCHGATE_TOKEN"] = token
    assert is_whole(laptop.isolated(*BARE, *CURL, GOOD))
    assert laptop.audited("code", "client")[-1] == (None, "agent")


def test_the_command_gets_the_placeholder_and_the_origin_the_secret(laptop):
    credential = {"env": "API_KEY", "prefix": "Bearer ", "placeholder": "not-a-key"}
    laptop.configure(rule=[{"hosts": ["files.test"], "action": "api", "credential": credential}])
    laptop.gate.environment["API_KEY"] = "the-real-key"
    call = f'echo "$API_KEY"; env -i curl -sS -H "Authorization: Bearer $API_KEY" {BAD}'
    assert laptop.isolated("sh", "-c", call).stdout == f"not-a-key\n{PAGE}"
    assert laptop.origin.requests[0].headers.get_all("Authorization") == ["Bearer the-real-key"]
