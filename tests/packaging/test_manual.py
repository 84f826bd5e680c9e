"""The manual's links lead somewhere, and the tests that it names exist."""

import re
from pathlib import Path

import pytest

from checkout import ROOT, files

FENCE = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\(([^)\s]+)\)")
HEADING = re.compile(r"^#+ (.+)$", re.MULTILINE)
TEST = re.compile(r"`([\w.:]+)::(\w+)`")
THREATS = ROOT / "docs/threat-model.md"


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them from headings."""
    headings = HEADING.findall(prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def defences():
    """The rows of the threat model's tables of threats, without their heads."""
    tables = re.findall(r"^\| threat .*\n.*\n((?:\|.*\n)+)", THREATS.read_text(), re.MULTILINE)
    return [row for table in tables for row in table.splitlines()]


def is_a_test(module, name):
    if module.endswith(".py"):
        file, definition = Path("tests/interop", module), rf"^(async )?def (?=test_){name}\("
    else:
        file = Path("tests/e2e", *module.split("::")).with_suffix(".rs")
        definition = rf"test(\(.*\))?\]\n(async )?fn {name}\("
    return (ROOT / file).is_file() and re.search(definition, (ROOT / file).read_text(), re.M)


@pytest.fixture(scope="module")
def shipped():
    """Every file and folder of a checkout. A link to an ignored file would work only here."""
    return {ROOT / path for file in files() for path in (file, *file.parents)}


@pytest.mark.parametrize("page", files("*.md"), ids=str)
def test_every_relative_link_and_anchor_resolves(page, shipped):
    page = ROOT / page

    def resolves(link):
        path, _, anchor = link.partition("#")
        target = (page.parent / path).resolve() if path else page
        return target in shipped and (not anchor or anchor in anchors(target))

    links = [link for link in LINK.findall(prose(page)) if "://" not in link]
    assert [link for link in links if not resolves(link)] == []


def test_the_readme_leads_to_every_page():
    pages = {str(page) for page in files("docs/*.md")}
    assert pages - set(LINK.findall(prose(ROOT / "README.md"))) == set()


def test_every_threat_names_tests_that_exist():
    rows = defences()
    assert rows
    assert [row for row in rows if not TEST.search(row)] == []
    assert [test for row in rows for test in TEST.findall(row) if not is_a_test(*test)] == []
