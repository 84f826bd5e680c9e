"""agent.py [PORT]: an A2A agent that answers with a zip archive of the files it was sent.

It reads and writes only inline bytes, and fetches nothing.
"""

import io
import sys
from collections.abc import Iterable
from pathlib import PureWindowsPath
from zipfile import ZipFile

import uvicorn
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Part
from a2a.utils.errors import TaskNotCancelableError
from starlette.applications import Starlette


class Archiver(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message
        task = new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        files = [part for part in context.message.parts if part.HasField("raw")]
        await updater.add_artifact([archive(files)])
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        raise TaskNotCancelableError


def archive(files: Iterable[Part]) -> Part:
    buffer = io.BytesIO()
    with ZipFile(buffer, "w") as zipped:
        for file in files:
            # The name is the peer's: drop any folders, with either kind of slash.
            zipped.writestr(PureWindowsPath(file.filename).name or "file", file.raw)
    return Part(raw=buffer.getvalue(), filename="files.zip", media_type="application/zip")


def create_app(url: str) -> Starlette:
    description = "Answers with a zip archive of the files it was sent."
    card = AgentCard(
        name="Archiver",
        description=description,
        version="1.0.0",
        supported_interfaces=[
            AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
        ],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["*/*"],
        default_output_modes=["application/zip"],
        skills=[AgentSkill(id="zip", name="Zip", description=description, tags=["files"])],
    )
    handler = DefaultRequestHandler(Archiver(), InMemoryTaskStore(), card)
    return Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])


if __name__ == "__main__":
    port = int(sys.argv[1]) if sys.argv[1:] else 8000
    uvicorn.run(create_app(f"http://127.0.0.1:{port}/"), port=port)
