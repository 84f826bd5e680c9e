import os
from contextlib import ExitStack

import pytest

from desk import HOSTS, Desk
from harness.authority import NAMES, Authority


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"), [*NAMES, *HOSTS])


@pytest.fixture
def desk(tmp_path, authority):
    if os.geteuid() != 0:
        pytest.skip("namespaces with two users need root")
    with ExitStack() as stack:
        desk = Desk(stack, tmp_path, authority)
        yield desk
        # For a test that has failed.
        for each in desk.origin.requests:
            print("arrived:", each.method, each.headers["Host"], each.path)
