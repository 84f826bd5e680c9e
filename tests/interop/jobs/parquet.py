"""DuckDB, and a Parquet file of which a query needs one small column."""

import json
import subprocess
from pathlib import Path

from harness import tools
from harness.gate import Word, bare_environment
from harness.origin import Origin
from harness.ranges import RangedFile

from .job import Job, Result, Shell

ROWS = 300_000


def jobs(origin: Origin, folder: Path) -> dict[str, Job]:
    rows = f"SELECT range AS id, md5(range::TEXT) AS note FROM range({ROWS})"
    export = duckdb(f"COPY ({rows}) TO 'rows.parquet'")
    subprocess.run(export, cwd=folder, env=bare_environment(folder), check=True)
    origin.routes["/rows.parquet"] = RangedFile((folder / "rows.parquet").read_bytes())
    url = origin.url("/rows.parquet", "data.hosts.test")

    def query(shell: Shell) -> Result:
        trust = "SET ca_cert_file = getenv('SSL_CERT_FILE')"
        (row,) = json.loads(shell.run(*duckdb(trust, f"SELECT sum(id)::BIGINT sum FROM '{url}'")))
        reads = [each for each in origin.requests if each.method == "GET"]
        return {**row, "read by range": {"Range" in each.headers for each in reads} == {True}}

    return {"duckdb": Job(query, {"sum": sum(range(ROWS)), "read by range": True})}


def duckdb(*statements: str) -> list[Word]:
    """The command that runs the statements. The package's own launcher may download a build."""
    (packages,) = tools.folder("duckdb").glob("lib/*/site-packages")
    (httpfs,) = packages.glob("*/extensions/*/httpfs.duckdb_extension")
    setup = ["SET autoinstall_known_extensions = false", f"LOAD '{httpfs}'"]
    return [packages / "duckdb_cli/duckdb", "-json", "-c", "; ".join([*setup, *statements])]
