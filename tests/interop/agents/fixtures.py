"""The fixtures that the relay's tests share."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import tools
from harness.authority import Authority
from harness.downloaders import SOURCES
from harness.gate import Word, bare_environment

from .callers import Sdk, Sdk03
from .stage import Stage


@pytest.fixture(scope="module")
def stage(tmp_path_factory: pytest.TempPathFactory, authority: Authority) -> Iterator[Stage]:
    with ExitStack() as running:
        yield Stage(running, tmp_path_factory.mktemp("stage"), authority)


@pytest.fixture(scope="module")
def sdks(
    tmp_path_factory: pytest.TempPathFactory, node_script: Callable[[Path, str], list[Word]]
) -> Iterator[dict[str, Sdk]]:
    environment = bare_environment(tmp_path_factory.mktemp("callers"))
    old_python = tools.program("a2a03", "python")
    started = {
        "python-1": Sdk([sys.executable, SOURCES / "a2a_caller.py"], environment),
        "python-0.3": Sdk03([old_python, SOURCES / "a2a03_caller.py"], environment),
        "js": Sdk(node_script(SOURCES / "a2a_caller.mjs", "a2ajs"), environment),
    }
    yield started
    for sdk in started.values():
        sdk.stop()
