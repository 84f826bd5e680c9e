"""The steps of docs/rollout.md and the CA's rotation in docs/operations.md, with their commands."""

import os
import re
import shutil
import signal
import tomllib

import tomli_w

from checkout import ROOT, output
from harness.gate import finish

PAGES = "".join((ROOT / page).read_text() for page in ("docs/rollout.md", "docs/operations.md"))
COMMANDS = re.findall(r"```sh\n(.*?)```", PAGES, re.DOTALL)


def follow(words, folder):
    """Runs the pages' one block of commands that holds `words`."""
    (block,) = (block for block in COMMANDS if words in block)
    return output("bash", "-euo", "pipefail", "-c", block, cwd=folder)


def reload(gate):
    gate.file.write_text(tomli_w.dumps(gate.config))
    gate.process.send_signal(signal.SIGHUP)
    gate.notice("reloaded")


def status(url, environment, *flags):
    curl = ["curl", "-s", "-o", "/dev/null", "-w", "%{http_code}", *flags, url]
    return finish(curl, environment).stdout


def test_report_mode_leads_to_the_rule_that_enforcement_needs(
    fetchgate, origin, tmp_path, monkeypatch
):
    gate = fetchgate(policy={"mode": "report"}, log={"file": "audit.jsonl"}).serve()
    url, agent = origin.file("/a2a", b"{}", "application/json"), gate.env()
    assert status(url, agent, "-d", "{}") == "200"
    gate.stop()

    # The page's command writes a fetchgate.toml, which must not replace this daemon's.
    folder = tmp_path / "suggested"
    folder.mkdir()
    shutil.copy(gate.folder / "audit.jsonl", folder)
    monkeypatch.setenv("PATH", os.path.dirname(os.environ["FETCHGATE"]), prepend=os.pathsep)
    follow("fetchgate suggest", folder)
    rules = tomllib.loads((folder / "fetchgate.toml").read_text())["rule"]
    assert rules == [{"hosts": [f"files.test:{origin.port}"], "methods": ["POST"], "action": "api"}]

    gate.serve().config["policy"]["mode"] = "enforce"
    reload(gate)
    assert status(url, agent, "-d", "{}") == "403"

    gate.config["rule"] = rules
    reload(gate)
    assert status(url, agent, "-d", "{}") == "200"


def test_the_ca_rotates_under_agents_that_read_their_trust_once(fetchgate, origin):
    gate = fetchgate().serve()
    url, folder = origin.file("/report.txt", b"rotated\n", "text/plain"), gate.folder
    generated = folder / "state/ca/ca.key"
    shutil.copy(folder / "state/public/ca.pem", folder / "old.pem")
    shutil.copy(generated, folder / "old.key")
    follow("openssl req", folder)

    def start_agent(name):
        bundle = shutil.copy(folder / "state/public/ca-bundle.pem", folder / name)
        return lambda: status(url, gate.env(), "--cacert", bundle)

    def step(command):
        follow(command, folder)
        gate.config["tls"] |= {"ca_cert": "ca.pem", "ca_key": "ca.key"}
        reload(gate)

    never_restarted = start_agent("first")
    step("cat old.pem new.pem")
    restarted = start_agent("second")
    assert (never_restarted(), restarted()) == ("200", "200")

    step("cat new.pem old.pem")
    assert (never_restarted(), restarted()) == ("000", "200")

    step("cp new.pem ca.pem")
    assert (restarted(), start_agent("third")()) == ("200", "200")
    assert (folder / "old.pem").read_text() not in (folder / "third").read_text()


def test_a_restart_keeps_the_ca_that_agents_trust(fetchgate, origin):
    gate = fetchgate().serve()
    bundle = shutil.copy(gate.folder / "state/public/ca-bundle.pem", gate.folder)
    gate.stop()

    url = origin.file("/report.txt", b"restarted\n", "text/plain")
    assert status(url, gate.serve().env(), "--cacert", bundle) == "200"
