"""The official MCP conformance suite against `fetchgate mcp` and `fetchgate tools`."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness import tools
from harness.gate import finish

SERVERS = Path(__file__).parent / "servers"
FIXTURE = [sys.executable, SERVERS / "mcp_conformance.py"]
OLD, NEW = "2025-11-25", "2026-07-28"
each_era = pytest.mark.parametrize("era", [OLD, NEW])

# The suite does not score these: the tasks extension, and options of HTTP that the bridge lacks.
NOT_SERVED = re.compile("tasks-.*|server-sse-polling|http-custom-header-server-validation")
SERVED = {OLD: 32, NEW: 39}
WITH_PICTURES = {"tools-call-image", "tools-call-mixed-content", "prompts-get-with-image"}
WITH_FILES = WITH_PICTURES | {
    "tools-call-audio",
    "tools-call-embedded-resource",
    "prompts-get-embedded-resource",
}
# The other scenarios call the fixture's tools by name, or need resources, prompts or logging.
FOR_ANY_TOOLS = {
    OLD: {"server-initialize", "server-session-lifecycle", "ping"},
    NEW: {"input-required-result-unsupported-methods", "http-header-validation"},
}
# So do these checks, in scenarios that otherwise apply.
FOR_THE_FIXTURE = {
    "server-stateless": {
        "sep-2575-server-rejects-undeclared-capability",
        "sep-2575-missing-capability-http-400",
        "sep-2575-http-server-no-independent-requests-on-stream",
        "sep-2575-server-no-log-without-loglevel",
    },
    "caching": {
        "sep-2549-prompts-list-caching-hints",
        "sep-2549-resources-list-caching-hints",
        "sep-2549-resources-templates-list-caching-hints",
    },
}


@pytest.fixture
def gate(fetchgate):
    return fetchgate()


@pytest.fixture
def suite(gate, era, tmp_path_factory):
    """Runs the era's scenarios against a stdio command, and gives the checks of each."""
    program = tools.folder("conformance") / "node_modules/.bin/conformance"

    def run(*command):
        output = tmp_path_factory.mktemp("checks")
        flags = ["--requirements", era, "--output-dir", output]
        bridge = [sys.executable, SERVERS / "mcp_bridge.py", *command]
        options = {"env": gate.environment, "cwd": gate.folder, "text": True}
        with subprocess.Popen(bridge, stdout=subprocess.PIPE, **options) as server:
            try:
                flags += ["--url", server.stdout.readline().strip()]
                finish([tools.program("node", "node"), program, "server", *flags], gate.environment)
            finally:
                server.terminate()
        return {
            re.match(r"server-(.+)-\d{4}-\d\d-\d\dT", it.parent.name)[1]: json.loads(it.read_text())
            for it in output.glob("*/checks.json")
        }

    return run


def statuses(results):
    return {name: [(it["id"], it["status"]) for it in checks] for name, checks in results.items()}


def faults(checks):
    bad = (it for it in checks if it["status"] in ("FAILURE", "WARNING"))
    return {it["id"]: it.get("errorMessage") for it in bad}


def assert_passes(checks, but=()):
    assert {id: why for id, why in faults(checks).items() if id not in but} == {}
    assert any(it["status"] == "SUCCESS" for it in checks)


@each_era
def test_results_are_the_same_direct_and_relayed_with_every_type_shown(suite, gate, era):
    direct = suite(*FIXTURE)
    relayed = suite(*gate.argv, "mcp", "--show", "*/*", "--", *FIXTURE)
    served = {name for name in direct if not NOT_SERVED.fullmatch(name)}
    assert len(served) == SERVED[era] and served > WITH_FILES
    for name in served:
        assert_passes(relayed[name])
    assert statuses(relayed) == statuses(direct)


@each_era
@pytest.mark.parametrize(
    ("handles", "expected"),
    [({}, WITH_FILES - WITH_PICTURES), ({"show_types": []}, WITH_FILES)],
    ids=["defaults", "none shown"],
)
def test_only_scenarios_that_look_for_a_hidden_file_fail(suite, fetchgate, handles, expected):
    gate = fetchgate(handles=handles)
    results = suite(*gate.argv, "mcp", "--", *FIXTURE)
    failed = {name for name in results if faults(results[name]) and not NOT_SERVED.fullmatch(name)}
    assert failed == expected


@each_era
def test_the_tools_server_passes_what_applies_to_it(suite, gate, era):
    results = suite(*gate.argv, "tools")
    for name in {"tools-list", "server-sse-multiple-streams", *FOR_ANY_TOOLS[era]}:
        assert_passes(results[name])
    if era == NEW:
        for name, checks in FOR_THE_FIXTURE.items():
            assert_passes(results[name], but=checks)
    # Even its refusals of the other scenarios must fit the protocol's schema.
    assert_passes([it for its in results.values() for it in its if it["id"] == "wire-schema-valid"])
