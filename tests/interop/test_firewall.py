"""deploy/nftables/fetchgate.nft, loaded as it is, on a machine with no route out.

The agent and fetchgate share `host`, whose one cable leads to `outside`. The agent's resolver
answers with a decoy's address and fetchgate's with the origin's, which shows whose answer is used.
The ports are the ruleset's own: nothing else lives in these namespaces.
"""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.downloaders import SOURCES
from harness.gate import PATIENCE, Fetchgate, bare_environment, finish
from harness.network import (
    BAD,
    DECOY4,
    DECOY6,
    GOOD,
    HOST4,
    HOST6,
    ORIGIN4,
    ORIGIN6,
    Network,
    is_whole,
    raw,
    was_reached,
)

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="namespaces with two users need root")

RULESET = Path(__file__).parents[2] / "deploy/nftables/fetchgate.nft"
AGENT = 1000


class Site(Network):
    def __init__(self, stack, folder, authority):
        super().__init__(stack, folder, authority)
        self.agent_dns = self.resolver(DECOY4)
        self.host.use_resolver(DECOY4, folder)
        self.decoys = [self.listen(address, 443) for address in (DECOY4, DECOY6)]
        self.variables = bare_environment(folder)

    def load(self, edits=None):
        """The file itself, or with the changes that an operator would make to it."""
        if not edits:
            return self.host.run("nft", "-f", RULESET)
        text = RULESET.read_text()
        for old, new in edits.items():
            assert old in text
            text = text.replace(old, new)
        return self.host.run("nft", "-f", "-", input=text)

    def start(self, transparent="127.0.0.1:3130", kernel=(), **tables):
        """Starts fetchgate. The agent is given its CA, and no proxy setting."""
        config = self.config | {"listen": {"transparent": transparent}} | tables
        gate = Fetchgate(self.folder, config, [*self.host.enter, *kernel])
        self.stack.callback(gate.stop)
        public = gate.serve().folder / "state/public"
        self.variables |= {
            "SSL_CERT_FILE": str(public / "ca-bundle.pem"),
            "NODE_EXTRA_CA_CERTS": str(public / "ca-bundle.pem"),
            "JAVA_TOOL_OPTIONS": f"-Djavax.net.ssl.trustStore={public / 'truststore.jks'}",
        }
        return gate

    def agent(self, *command):
        return finish([*self.host.as_user(AGENT), *command], self.variables)

    def spawn_agent(self, *command):
        """Returns once the command has printed its first line."""
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen([*self.host.as_user(AGENT), *command], text=True, **pipes)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        assert process.stdout.readline()
        return process


@pytest.fixture
def open_site(tmp_path, authority):
    with ExitStack() as stack:
        yield Site(stack, tmp_path, authority)


@pytest.fixture
def site(open_site):
    open_site.load()
    return open_site


proxy_blind_clients = pytest.mark.parametrize(
    "client", ["aiohttp_defaults", "node20-fetch", "java-HttpClient", "java-HttpURLConnection"]
)


@proxy_blind_clients
@pytest.mark.parametrize(
    ("dialled", "transparent"),
    [(DECOY4, "127.0.0.1:3130"), (DECOY4, "[::]:3130"), (DECOY6, "[::]:3130")],
)
def test_a_client_with_no_proxy_setting_is_checked_and_its_address_is_never_used(
    dialled, transparent, client, site, download
):
    site.agent_dns.addresses = [dialled]
    gate = site.start(transparent)
    assert is_whole(site.agent(*download(client, GOOD)))
    refused = site.agent(*download(client, BAD))
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "type_not_allowed" in refused.stderr
    seen = [(line["code"], line["address"]) for line in gate.stop()]
    assert seen == [(None, ORIGIN4), ("type_not_allowed", ORIGIN4)]
    assert not was_reached(*site.decoys)


@proxy_blind_clients
def test_an_ipv4_listener_serves_a_name_with_both_families(client, site, download):
    site.agent_dns.addresses = [DECOY6, DECOY4]
    site.start()
    assert is_whole(site.agent(*download(client, GOOD)))
    assert not was_reached(*site.decoys)


def test_every_address_includes_ipv4_where_sockets_are_ipv6_only_or_there_is_no_ipv6(site):
    site.host.run("sysctl", "net.ipv6.bindv6only=1")
    for kernel in [], [sys.executable, SOURCES / "without.py", "ipv6"]:
        gate = site.start("[::]:3130", kernel)
        assert is_whole(site.agent("curl", "--silent", "--fail", GOOD))
        gate.stop()


def test_ipv6_fails_closed_with_an_ipv4_listener(site):
    site.start()
    assert "ConnectionRefusedError" in site.agent(*raw("tcp", DECOY6, 443)).stderr
    assert not was_reached(*site.decoys)


def test_an_ipv6_origin_is_reached_though_the_agent_dialled_ipv4(site):
    site.serve_files(ORIGIN6)
    site.true_dns.addresses = [ORIGIN6]
    gate = site.start()
    assert is_whole(site.agent("curl", "-sS", GOOD))
    assert gate.audit()["address"] == ORIGIN6


def test_a_tunnel_also_goes_to_the_name_and_not_the_dialled_address(site):
    gate = site.start(rule=[{"hosts": ["files.test"], "action": "tunnel"}])
    assert is_whole(site.agent("curl", "-sS", "--cacert", site.authority.root, GOOD))
    assert gate.audit()["address"] == ORIGIN4
    assert not was_reached(*site.decoys)


def test_a_name_with_a_blocked_address_is_refused(site):
    site.start(policy={})
    assert "address_blocked" in site.agent("curl", "-sS", GOOD).stdout
    assert site.origin.connections == 0


def test_an_address_with_no_name_goes_nowhere(site):
    gate = site.start()
    assert site.agent("curl", "-sS", f"https://{DECOY4}/").returncode != 0
    assert gate.audit()["code"] == "invalid_request"
    assert not was_reached(*site.decoys)


def test_a_redirected_client_cannot_present_a_token(site):
    (site.folder / "token").write_text("a-token-that-is-long-enough")
    site.start(client=[{"name": "agent", "token": {"file": "token"}}])
    assert "unauthenticated" in site.agent("curl", "-sS", GOOD).stdout
    assert site.origin.connections == 0


def test_the_proxy_port_stays_open(site):
    site.variables = site.start().env()
    assert is_whole(site.agent("curl", "-sS", GOOD))
    assert site.agent_dns.questions == []


def test_nothing_gets_out_while_fetchgate_is_down(site):
    for address in (DECOY4, DECOY6):
        assert "ConnectionRefusedError" in site.agent(*raw("tcp", address, 443)).stderr
    assert not was_reached(*site.decoys)


@pytest.mark.parametrize(
    ("verb", "address", "port"),
    [
        *(("tcp", address, 8080) for address in ("127.0.0.1", "::1", HOST4, HOST6)),
        *(("tcp", address, port) for address in (DECOY4, DECOY6) for port in (80, 3128, 3130)),
        *(("udp", address, 443) for address in (DECOY4, DECOY6, "127.0.0.1")),
        ("tcp", f"::ffff:{DECOY4}", 80),
    ],
)
def test_a_direct_connection_is_rejected_for_the_agent_alone(verb, address, port, site):
    listener = site.listen(
        address, port, socket.SOCK_DGRAM if verb == "udp" else socket.SOCK_STREAM
    )
    error = "PermissionError" if verb == "udp" else "ConnectionRefusedError"
    assert error in site.agent(*raw(verb, address, port)).stderr
    assert not was_reached(listener)
    finish([*site.host.as_user(AGENT + 1), *raw(verb, address, port)], site.variables)
    assert was_reached(listener, within=PATIENCE)


@pytest.mark.parametrize("verb", ["tcp", "udp"])
@pytest.mark.parametrize("address", [DECOY6, "127.0.0.1"])
def test_port_53_is_open_until_the_resolvers_are_named(verb, address, site):
    listener = site.listen(address, 53, socket.SOCK_DGRAM if verb == "udp" else socket.SOCK_STREAM)
    assert site.agent(*raw(verb, address, 53)).returncode == 0
    assert was_reached(listener, within=PATIENCE)
    site.load({"0.0.0.0/0": DECOY4, "::/0": ORIGIN6})
    assert site.agent(*raw(verb, address, 53)).returncode != 0
    assert site.agent("getent", "ahostsv4", "files.test").stdout.startswith(DECOY4)


def test_the_exceptions_in_the_comments_work_once_uncommented(site):
    site.load({"# elements": "elements"})
    for address in ("127.0.0.1", "::1"):
        named, other = site.listen(address, 5432), site.listen(address, 5433)
        site.agent(*raw("tcp", address, 5432))
        site.agent(*raw("tcp", address, 5433))
        assert was_reached(named, within=PATIENCE)
        assert not was_reached(other)


@pytest.mark.parametrize(("family", "address"), [(4, DECOY4), (6, DECOY6)])
def test_an_exception_on_port_443_is_not_redirected(family, address, site):
    site.host.run("nft", f"add element inet fetchgate direct{family} {{ {address} . 443 }}")
    site.agent(*raw("tcp", address, 443))
    assert was_reached(*site.decoys, within=PATIENCE)


def test_an_exception_names_a_service_as_dialled_though_another_table_translates_it(site):
    hook = "type nat hook output priority -100"
    rule = f"ip daddr {DECOY4} tcp dport 5432 dnat to {ORIGIN4}:6543"
    site.host.run("nft", f"table ip runtime {{ chain out {{ {hook}; {rule}; }}; }}")
    site.host.run("nft", f"add element inet fetchgate direct4 {{ {DECOY4} . 5432 }}")
    backend = site.listen(ORIGIN4, 6543)
    site.agent(*raw("tcp", DECOY4, 5432))
    assert was_reached(backend, within=PATIENCE)


@pytest.mark.parametrize("own", [HOST4, HOST6])
def test_the_agent_can_answer_a_peer_that_calls_it(own, site):
    site.spawn_agent(*raw("serve", own, 8000))
    host = f"[{own}]" if ":" in own else own
    assert site.outside.run("curl", "-s", "--noproxy", "*", f"telnet://{host}:8000") == "hello"


def test_a_connection_from_before_the_load_is_cut(open_site):
    listener = open_site.listen(DECOY4, 80)
    agent = open_site.spawn_agent(*raw("converse", DECOY4, 80))
    with listener.accept()[0] as accepted:
        open_site.load()
        assert "ConnectionResetError" in agent.communicate(timeout=PATIENCE)[1]
        assert not was_reached(accepted)


@pytest.mark.parametrize("own", [HOST4, HOST6])
def test_other_machines_cannot_reach_a_listener_on_every_address(own, site):
    site.start("[::]:3130")
    done = finish([*site.outside.enter, *raw("tcp", own, 3130)], site.variables)
    assert "ConnectionRefusedError" in done.stderr


def test_loading_it_again_or_from_a_saved_listing_changes_nothing(site):
    def listing():
        return site.host.run("nft", "--stateless", "list", "ruleset")

    first = listing()
    site.load()
    assert listing() == first
    site.host.run("nft", "-f", "-", input=f"flush ruleset\n{first}")
    assert listing() == first
