"""A test's side of scripted_agent.py."""

from typing import Any

from harness.api import accepted, request
from harness.gate import Word

from .callers import Caller
from .stage import Agent, script


def command() -> list[Word]:
    return script("scripted_agent.py", "tests")


def hold(caller: Caller, size: int = 100, **configuration: Any) -> str:
    """Starts a task, and returns its id once it is working. It stays so until `release`."""
    task = caller.send(f"hold {size}", returnImmediately=True, **configuration)["task"]
    while task["status"]["state"] == "TASK_STATE_SUBMITTED":
        task = caller.call("GetTask", id=task["id"])
    assert task["status"]["state"] == "TASK_STATE_WORKING"
    return str(task["id"])


def release(agent: Agent, task_id: str) -> None:
    accepted(request("POST", f"{agent.url}/release/{task_id}"))
