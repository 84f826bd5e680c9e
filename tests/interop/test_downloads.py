"""Each row of the table in docs/http-clients.md, with no setting but fetchgate's variables."""

import base64
import hashlib
import random
from threading import Event

import pytest

from harness.gate import PATIENCE, bare_environment, finish, interrupt
from harness.origin import Origin, serving

NODE = ["HTTPS_PROXY", "NODE_USE_ENV_PROXY", "NODE_EXTRA_CA_CERTS"]
READS = {
    "curl": ["HTTPS_PROXY", "CURL_CA_BUNDLE"],
    "wget": ["https_proxy", "WGETRC"],
    "httpx": ["HTTPS_PROXY", "SSL_CERT_FILE"],
    "requests": ["HTTPS_PROXY", "REQUESTS_CA_BUNDLE"],
    "urllib": ["HTTPS_PROXY", "SSL_CERT_FILE"],
    "aiohttp": ["HTTPS_PROXY", "SSL_CERT_FILE"],
    "boto3": ["HTTPS_PROXY", "AWS_CA_BUNDLE"],
    "node-fetch": NODE,
    "node-https": NODE,
    "node-axios": ["HTTPS_PROXY", "NODE_EXTRA_CA_CERTS"],
    "go": ["HTTPS_PROXY", "SSL_CERT_FILE"],
    "java-HttpClient": ["JAVA_TOOL_OPTIONS"],
    "java-HttpURLConnection": ["JAVA_TOOL_OPTIONS"],
}
every_client = pytest.mark.parametrize("client", READS)

# Two segments, which boto3 takes for a bucket and a key.
PATH = "/files/report.txt"
TEXT = random.Random(0).randbytes(1 << 20).hex()
BODY = TEXT.encode()


def is_whole(done):
    return done.returncode == 0 and done.stdout == TEXT


@every_client
def test_a_good_file_arrives_whole_under_run(client, download, fetchgate, origin):
    assert is_whole(fetchgate().run(*download(client, origin.file(PATH, BODY))))


@every_client
def test_the_documented_variables_are_enough(client, download, fetchgate, origin):
    gate = fetchgate().serve()
    given = gate.env()
    few = bare_environment(gate.folder) | {name: given[name] for name in READS[client]}
    assert is_whole(finish(download(client, origin.file(PATH, BODY)), few))
    assert gate.audit()["sha256"] == hashlib.sha256(BODY).hexdigest()


@every_client
def test_plain_http_is_checked_too(client, download, fetchgate):
    with serving(Origin(tls=None)) as plain:
        gate = fetchgate(policy={"allow_http": True, "ports": [plain.port]}).serve()
        assert is_whole(finish(download(client, plain.file(PATH, BODY)), gate.env()))
    assert gate.audit()["sha256"] == hashlib.sha256(BODY).hexdigest()


@every_client
def test_a_refusal_shows_its_code(client, download, fetchgate, origin):
    gate = fetchgate(policy={"allow_networks": []}).serve()
    done = finish(download(client, origin.file(PATH, BODY)), gate.env())
    assert done.returncode != 0
    assert "address_blocked" in done.stdout + done.stderr
    assert origin.connections == 0


def cut_with_a_length(exchange, wait):
    exchange.begin({"Content-Length": str(len(BODY))})
    exchange.wfile.write(BODY[: len(BODY) // 2])
    wait()
    exchange.close_connection = True


def cut_without_a_length(exchange, wait):
    exchange.begin({"Transfer-Encoding": "chunked"})
    exchange.chunk(BODY[: len(BODY) // 2])
    wait()
    exchange.close_connection = True


def whole_but_for_its_digest(exchange, wait):
    other = base64.b64encode(hashlib.sha256(b"another file").digest()).decode()
    exchange.begin({"Content-Length": str(len(BODY)), "Repr-Digest": f"sha-256=:{other}:"})
    exchange.wfile.write(BODY[:-1])
    wait()
    exchange.wfile.write(BODY[-1:])


@every_client
@pytest.mark.parametrize(
    "fault", [cut_with_a_length, cut_without_a_length, whole_but_for_its_digest]
)
def test_a_stream_that_fails_midway_raises_an_error(fault, client, download, fetchgate, origin):
    gate, midway = fetchgate(policy={"hold_for": "1ms"}).serve(), Event()
    # urllib sends `Connection: close`, so a body of unknown length is held to its end.
    is_held = client == "urllib" and fault is cut_without_a_length
    patience = 0 if is_held else PATIENCE
    origin.routes[PATH] = lambda exchange: fault(exchange, lambda: midway.wait(patience))
    done = interrupt(download(client, origin.url(PATH)), gate.env(), midway)
    assert done.returncode != 0
    assert len(done.stdout) < len(BODY)
    assert bool(done.stdout) != is_held


@every_client
def test_every_client_but_java_sends_its_token(client, download, fetchgate, origin, tmp_path):
    (tmp_path / "token").write_text("a-token/with:reserved@characters")
    gate = fetchgate(client=[{"name": "agent", "token": {"file": str(tmp_path / "token")}}]).serve()
    done = finish(download(client, origin.file(PATH, BODY)), gate.env("--client", "agent"))
    last = gate.stop()[-1]
    if client.startswith("java"):
        assert (done.returncode, last["code"], origin.connections) == (1, "unauthenticated", 0)
    else:
        assert (is_whole(done), last["client"]) == (True, "agent")


@every_client
def test_only_go_skips_the_proxy_for_localhost(client, download, fetchgate, origin):
    gate = fetchgate(policy={"action": "deny"}).serve()
    origin.file(PATH, BODY)
    finish(download(client, origin.url(PATH, "localhost")), gate.env())
    expected = (1, []) if client == "go" else (0, ["host_denied"])
    assert (origin.connections, [line["code"] for line in gate.stop()]) == expected


@pytest.mark.parametrize(
    ("client", "without"),
    [
        ("aiohttp_defaults", None),
        ("urllib3", None),
        ("node20-fetch", None),
        ("node20-https", None),
        ("node-fetch", "NODE_USE_ENV_PROXY"),
        ("node-https", "NODE_USE_ENV_PROXY"),
        ("java-HttpClient", "JAVA_TOOL_OPTIONS"),
        ("java-HttpURLConnection", "JAVA_TOOL_OPTIONS"),
    ],
)
def test_some_clients_ignore_the_proxy_variables(client, without, download, fetchgate, origin):
    gate = fetchgate(policy={"action": "deny"}).serve()
    variables = {name: value for name, value in gate.env().items() if name != without}
    origin.file(PATH, BODY)
    finish(download(client, origin.url(PATH, "localhost")), variables)
    assert origin.connections > 0
    assert gate.stop() == []
