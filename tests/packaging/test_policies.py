"""Every policy that we ship or print in the manual passes `fetchgate check`."""

import re
import textwrap
import tomllib

import pytest

from checkout import ROOT, files, output
from harness.gate import Fetchgate

BLOCK = re.compile(r"^ *```toml\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def policies():
    for file in files("config/*.toml", "deploy/*.toml", ":!deploy/release"):
        yield pytest.param((ROOT / file).read_text(), id=str(file))
    for page in files("*.md"):
        text = (ROOT / page).read_text()
        for block in BLOCK.finditer(text):
            line = text.count("\n", 0, block.start()) + 1
            yield pytest.param(textwrap.dedent(block[1]), id=f"{page}:{line}")


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """One file with a CA's certificate and key, which will do for any that a policy names."""
    file = tmp_path_factory.mktemp("pem") / "both.pem"
    key = ["-newkey", "ed25519", "-noenc", "-keyout", "-"]
    ca = ["-subj", "/CN=stand-in", "-addext", "basicConstraints=critical,CA:TRUE"]
    file.write_text(output("openssl", "req", "-x509", *key, *ca))
    return str(file)


@pytest.mark.parametrize("text", list(policies()))
def test_the_policy_is_valid(text, tmp_path, pem):
    policy = tomllib.loads(text)
    variables = supply_secrets(policy, tmp_path)
    for table in (policy.get("tls", {}), policy.get("links", {})):
        for key in table.keys() & {"ca_cert", "ca_key", "tls_cert", "tls_key"}:
            table[key] = pem
        if "extra_roots" in table:
            table["extra_roots"] = [pem for _ in table["extra_roots"]]
    gate = Fetchgate(tmp_path, policy)
    gate.environment |= variables

    checked = gate.cli("check")
    assert checked.returncode == 0, checked.stderr


def supply_secrets(policy, folder):
    """Points secret files at stand-ins, and returns the variables that must be set."""
    holders = [policy.get("upstream", {}), policy.get("links", {}), policy.get("policy", {})]
    holders += policy.get("rule", []) + policy.get("client", [])
    secrets = [value for holder in holders for value in holder.values() if isinstance(value, dict)]
    variables = {}
    for number, secret in enumerate(secrets):
        value = f"stand-in-{number:032}"
        if "env" in secret:
            variables[secret["env"]] = value
        if "file" in secret:
            secret["file"] = value
            (folder / value).write_text(value)
    return variables
