"""visit.py ACTION URL: uses a web site as a browser would, and prints what it saw as JSON."""

import json
import sys

import httpx

browser = httpx.Client(follow_redirects=True, timeout=None)


def log_in(url: str) -> dict[str, object]:
    """The page after the login holds a relative link, which needs the session's cookie."""
    page = browser.get(url).raise_for_status()
    linked = browser.get(page.url.join(page.text)).raise_for_status()
    cookies = sorted(f"{cookie.name} for {cookie.domain}" for cookie in browser.cookies.jar)
    return {"landed on": page.url.path, "read": linked.text, "cookies": cookies}


def subscribe(url: str) -> dict[str, object]:
    """Tells the server of each event as soon as it arrives."""
    events = []
    with browser.stream("GET", url, headers={"Accept": "text/event-stream"}) as stream:
        for line in stream.raise_for_status().iter_lines():
            if line.startswith("data: "):
                events.append(line.removeprefix("data: "))
                browser.get(f"{url}/received").raise_for_status()
    return {"events": events}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](sys.argv[2])))
