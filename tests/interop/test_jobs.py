"""A program gets what it would have got directly, or an error whose hint works.

Each job in jobs/ runs directly, behind the default policy, and with `--browse`.
"""

import json
import re
import tomllib
from pathlib import Path

import pytest

from harness.hints import follow
from jobs.curl import TEXT
from jobs.job import sha256

CHANGES = Path(__file__).parents[2] / "docs/http-clients.md"

# What the default policy does to each job. First, the jobs that it leaves alone.
EQUAL = [
    "cargo",
    "curl-resume",
    "duckdb",
    "events",
    "hub-missing",
    "npm-cafile",
    "s3-download",
    "s3-range",
]
# The refusals that a job meets, one for each hint that is followed.
HINTED = {
    "git-clone": ["method_not_allowed"],
    "git-clone-renamed": ["redirect_refused"],
    "hub": ["redirect_refused"],
    "hub-resume": ["redirect_refused", "upstream_protocol"],
    "login": ["redirect_refused", "redirect_refused"],
    "npm": ["method_not_allowed"],
    "pip": ["too_large"],
    "s3-gzip": ["encoding_refused"],
    "uv": ["too_large"],
}
# The row of docs/http-clients.md, and how the job's result differs.
CHANGED = {
    "curl-gzip": ("content decoded", {"saved": sha256(TEXT)}),
    "s3-missing": ("error body replaced", {"raised": "ClientError"}),
}
# Refused with `--browse` too.
WRITES = ["git-push", "npm-publish"]

READS = sorted([*EQUAL, *HINTED, *CHANGED])


def test_every_job_has_a_stated_outcome(site):
    assert sorted(READS + WRITES) == sorted(site.jobs)


@pytest.mark.parametrize("job", READS + WRITES)
def test_directly_a_job_gets_what_is_expected(job, site):
    assert site.directly(job) == site.jobs[job].expected


@pytest.mark.parametrize("job", READS)
def test_with_browse_a_job_gets_the_same(job, site):
    assert site.behind(site.policy, job, "--browse") == (site.jobs[job].expected, [])


@pytest.mark.parametrize("job", EQUAL)
def test_by_default_a_job_gets_the_same(job, site):
    assert site.behind(site.policy, job) == (site.jobs[job].expected, [])


@pytest.mark.parametrize("job", HINTED)
def test_by_default_a_job_fails_until_its_hints_are_followed(job, site):
    expected, policy = site.jobs[job].expected, site.policy
    # npm installs without a word when its audit is refused. Only fetchgate's line tells of it.
    meanwhile = expected | {"audited": [], "warnings": 0} if job == "npm" else None
    for code in HINTED[job]:
        result, refusals = site.behind(policy, job)
        assert (result, [refusal.code for refusal in refusals[:1]]) == (meanwhile, [code])
        policy = follow(refusals[0], policy)
    assert site.behind(policy, job) == (expected, [])


@pytest.mark.parametrize("job", CHANGED)
def test_by_default_a_job_sees_a_documented_change(job, site):
    row, difference = CHANGED[job]
    assert site.behind(site.policy, job) == (site.jobs[job].expected | difference, [])
    rows = [line for line in CHANGES.read_text().lower().splitlines() if line.startswith("|")]
    assert any(row in line for line in rows)


def assert_nothing_is_written(site, policy, job, *flags):
    result, refusals = site.behind(policy, job, *flags)
    assert (result, len(refusals)) == (None, 1)
    assert {request.method for request in site.origin.requests} <= {"GET"}
    return refusals[0]


@pytest.mark.parametrize("flags", [[], ["--browse"]], ids=["default", "browse"])
@pytest.mark.parametrize("job", WRITES)
def test_a_write_is_refused(job, flags, site):
    assert assert_nothing_is_written(site, site.policy, job, *flags).code == "method_not_allowed"


@pytest.mark.parametrize(("read", "write"), [("git-clone", "git-push"), ("npm", "npm-publish")])
def test_the_hint_for_a_read_by_post_allows_no_write(read, write, site):
    policy = follow(site.behind(site.policy, read).refusals[0], site.policy)
    assert assert_nothing_is_written(site, policy, write).code == "method_not_allowed"


@pytest.fixture(scope="module")
def suggested(site):
    """What `suggest` prints after every job that reads has run once in report mode."""
    log = site.folder / "report.jsonl"
    for job in READS:
        # A job may fail here, since report mode follows redirects for it.
        site.behind(site.policy, job, "--report", "--log", log)
    printed = site.gate(site.policy).cli("suggest", log)
    printed.check_returncode()
    return printed.stdout


@pytest.fixture(scope="module")
def adopted(suggested, site):
    """The suggestion, once its operator has agreed to loopback and named the DNS server and CA."""
    agreed = re.sub(r"(?m)^# *(allow_networks = )", r"\1", suggested)
    return tomllib.loads(agreed) | {name: site.policy[name] for name in ("dns", "tls")}


@pytest.mark.parametrize("job", READS)
def test_under_the_suggested_policy_a_job_passes(job, adopted, site):
    # Decoding draws no objection, so that job's host is suggested as `fetch`, which still decodes.
    difference = CHANGED[job][1] if job == "curl-gzip" else {}
    assert site.behind(adopted, job) == (site.jobs[job].expected | difference, [])


@pytest.mark.parametrize("job", WRITES)
def test_the_suggested_policy_refuses_a_write_that_it_never_saw(job, adopted, site):
    assert assert_nothing_is_written(site, adopted, job).code in (
        "method_not_allowed",
        "host_denied",
    )


def test_the_suggested_policy_refuses_a_host_that_it_never_saw(adopted, site):
    site.origin.requests.clear()
    done = site.gate(adopted).run("curl", "-sS", site.origin.url("/log.txt", "unseen.hosts.test"))
    assert (json.loads(done.stdout)["error"]["code"], site.origin.requests) == ("host_denied", [])


def test_the_suggested_policy_opens_no_private_network_by_itself(suggested, site):
    as_printed = tomllib.loads(suggested) | {name: site.policy[name] for name in ("dns", "tls")}
    result, refusals = site.behind(as_printed, "curl-resume")
    assert (result, [refusal.code for refusal in refusals]) == (None, ["address_blocked"])
    assert site.origin.requests == []
