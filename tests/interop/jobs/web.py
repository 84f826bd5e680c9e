"""A browser-like client, an event stream, and a site whose login goes by way of another host."""

import json
from threading import Semaphore

from harness.gate import PATIENCE
from harness.origin import Exchange, Origin

from .job import Job, Result

SITE, SIGN_ON = "site.hosts.test", "sign-on.hosts.test"
EVENTS = ["one", "two", "three"]


def jobs(origin: Origin) -> dict[str, Job]:
    _serve_events(origin)
    _serve_login(origin)

    def job(action: str, url: str, expected: Result) -> Job:
        return Job(lambda shell: json.loads(shell.script("visit.py", action, url)), expected)

    cookies = [f"identity for {SIGN_ON}", f"session for {SITE}"]
    signed_in = {"landed on": "/account/", "read": "42 credits", "cookies": cookies}
    return {
        "events": job("subscribe", origin.url("/events", "events.hosts.test"), {"events": EVENTS}),
        "login": job("log_in", origin.url("/login", SITE), signed_in),
    }


def _serve_events(origin: Origin) -> None:
    """The stream goes on only when the client has the last event, so one held back ends it."""

    def stream(exchange: Exchange) -> None:
        receipts = Semaphore(0)

        def acknowledge(receipt: Exchange) -> None:
            receipts.release()
            receipt.reply(b"noted", "text/plain")

        origin.routes["/events/received"] = acknowledge
        exchange.begin({"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for event in EVENTS:
            exchange.chunk(f"data: {event}\n\n".encode())
            if not receipts.acquire(timeout=PATIENCE / 4):
                break
        exchange.chunk(b"")

    origin.routes["/events"] = stream


def _serve_login(origin: Origin) -> None:
    def hop(path: str, location: str, cookie: str = "") -> None:
        headers = {"Set-Cookie": f"{cookie}; Path=/; Secure"} if cookie else {}
        origin.routes[path] = lambda exchange: exchange.redirect(location, headers=headers)

    def private(path: str, text: bytes) -> None:
        def answer(exchange: Exchange) -> None:
            if exchange.headers["Cookie"] != "session=s1":
                return exchange.reply(b"signed out", "text/plain", 401)
            exchange.reply(text, "text/plain")

        origin.routes[path] = answer

    hop("/login", origin.url("/authorize", SIGN_ON))
    hop("/authorize", origin.url("/callback?code=c1", SITE), "identity=i1")
    hop("/callback", "/account/", "session=s1")
    private("/account/", b"balance")
    private("/account/balance", b"42 credits")
