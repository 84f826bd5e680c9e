"""Clients that read no variable for their CA, with the settings that docs/http-clients.md names."""

import pytest

from harness.gate import NO_ISOLATE
from jobs.parquet import duckdb

TABLE = b"id\n1\n"


def apt(url, trusts):
    setting = '-o Acquire::https::CaInfo="$SSL_CERT_FILE"' if trusts else "-o Acquire::Retries=0"
    return ["sh", "-c", f'/usr/lib/apt/apt-helper {setting} download-file {url} "$PWD/saved"']


def aria2(url, trusts):
    setting = '--ca-certificate="$SSL_CERT_FILE"' if trusts else ""
    return ["sh", "-c", f"aria2c {setting} --out=saved {url}"]


def duck(url, trusts):
    setting = ["SET ca_cert_file = getenv('SSL_CERT_FILE')"] if trusts else []
    return duckdb(*setting, f"COPY (FROM '{url}') TO 'saved' (FORMAT csv)")


SETTINGS = {apt: "Acquire::https::CaInfo", aria2: "--ca-certificate", duck: "ca_cert_file"}
every_client = pytest.mark.parametrize("client", SETTINGS)


@every_client
def test_one_setting_makes_the_client_work_without_isolation(client, fetchgate, origin):
    gate = fetchgate()
    assert (
        gate.run(
            *client(origin.file("/table.csv", TABLE), trusts=True), flags=NO_ISOLATE
        ).returncode
        == 0
    )
    assert (gate.folder / "saved").read_bytes() == TABLE


@every_client
def test_without_it_the_client_fails_and_the_notice_names_it(client, fetchgate, origin):
    done = fetchgate().run(
        *client(origin.file("/table.csv", TABLE), trusts=False), flags=NO_ISOLATE
    )
    assert (done.returncode != 0, origin.connections) == (True, 0)
    notices = [line for line in done.stderr.splitlines() if line.startswith("fetchgate: ")]
    assert any(SETTINGS[client] in notice for notice in notices)
