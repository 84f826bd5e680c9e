"""A peer's webhook."""

import json
from queue import Queue
from typing import Any
from uuid import uuid4

from harness.gate import PATIENCE
from harness.origin import Exchange, Origin, Request


class Webhook:
    """A new path on `origin`. `config` registers it, with a token and credentials."""

    def __init__(self, origin: Origin, host: str = "peer.test"):
        path = f"/hooks/{uuid4()}"
        origin.routes[path] = self._receive
        self.config = {
            "id": "hook-1",
            "url": origin.url(f"{path}?tenant=a%2Fb", host),
            "token": "peer-token",
            "authentication": {"scheme": "Bearer", "credentials": "peer-secret"},
        }
        self.received: Queue[Request] = Queue()

    def until(self, state: str = "TASK_STATE_COMPLETED") -> list[Request]:
        """Waits for the notifications up to the update that has this state."""
        requests = [self.received.get(timeout=PATIENCE)]
        while _state(json.loads(requests[-1].body)) != state:
            requests.append(self.received.get(timeout=PATIENCE))
        return requests

    def _receive(self, exchange: Exchange) -> None:
        self.received.put(Request(exchange))
        # Each notification then needs a new connection, and so a new look at the name.
        exchange.reply(b"", headers={"Connection": "close"})


def _state(event: Any) -> Any:
    return event.get("statusUpdate", {}).get("status", {}).get("state")
