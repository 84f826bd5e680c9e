"""The name server that an isolated command gets."""

import pytest

from harness.laptop import probe
from harness.network import DECOY4, DECOY6, ORIGIN4, ORIGIN6

ONLY_FILES = {"policy": {"action": "deny"}, "rule": [{"hosts": ["files.test"], "action": "fetch"}]}


def resolve(name):
    return ["getent", "ahosts", name]


@pytest.mark.parametrize("server", ["127.0.0.1", "::1", DECOY4, DECOY6])
def test_fetchgate_answers_on_every_address(server, laptop):
    laptop.true_dns.addresses = [ORIGIN4, DECOY4, ORIGIN6]
    assert laptop.isolated(*probe("ask", server, "files.test", "A")).stdout == "NOERROR 2\n"
    assert laptop.isolated(*probe("ask", server, "files.test", "AAAA")).stdout == "NOERROR 1\n"


def test_a_denied_name_is_refused_and_never_asked_upstream(laptop):
    laptop.configure(**ONLY_FILES)
    ask = probe("ask", ORIGIN4, "secret.test", "A")
    done = laptop.isolated(*ask)
    assert done.stdout == "NXDOMAIN 0\n"
    assert "secret.test" in done.stderr
    assert laptop.audited("method", "code") == [("DNS", "host_denied")]
    assert laptop.isolated(*resolve("secret.test")).stdout == ""
    assert laptop.true_dns.questions == []

    assert laptop.isolated(*resolve("files.test")).stdout.startswith(ORIGIN4)
    assert laptop.plain(*ask).stdout == "NOERROR 1\n"
    assert "secret.test" in laptop.true_dns.questions


def test_a_name_with_a_blocked_address_is_refused(laptop):
    laptop.configure(policy={"allow_networks": []})
    ask = probe("ask", ORIGIN4, "files.test", "A")
    done = laptop.isolated(*ask)
    assert done.stdout == "NXDOMAIN 0\n"
    assert "files.test" in done.stderr
    assert laptop.audited("method", "code") == [("DNS", "address_blocked")]
    assert laptop.plain(*ask).stdout == "NOERROR 1\n"


def test_another_record_type_is_empty_and_never_asked_upstream(laptop):
    ask = probe("ask", ORIGIN4, "files.test", "TXT")
    assert laptop.isolated(*ask).stdout == "NOERROR 0\n"
    assert laptop.true_dns.questions == []
    laptop.plain(*ask)
    assert laptop.true_dns.questions == ["files.test"]
