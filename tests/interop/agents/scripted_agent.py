"""scripted_agent.py PORT: an a2a-sdk agent with every method, binding and version, and no model.

The first word of a message says what to do:

    reply        answer with a Message that holds the parts it was sent
    digest       finish with an artifact of text: the SHA-256 of each inline file it was sent
    make SIZE    finish with an artifact of `files.pdf(SIZE)`
    hold SIZE    the same, but stay working until a POST to /release/TASK_ID
"""

import asyncio
import hashlib
import sys
from collections import defaultdict

import httpx
import uvicorn
from a2a.helpers import get_raw_parts, new_message, new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Part
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from agents.files import pdf

released: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)


class Scripted(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message
        parts = context.message.parts
        order, _, size = parts[0].text.partition(" ")
        if order == "reply":
            return await event_queue.enqueue_event(new_message(list(parts)))

        task = new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await updater.start_work()
        if order == "hold":
            await released[task.id].wait()
        if order == "digest":
            result = [Part(text=hashlib.sha256(raw).hexdigest()) for raw in get_raw_parts(parts)]
        else:
            result = [Part(raw=pdf(int(size)), media_type="application/pdf", filename="made.pdf")]
        await updater.add_artifact(result, artifact_id="result")
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.task_id and context.context_id
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


async def release(request: Request) -> Response:
    released[request.path_params["task"]].set()
    return Response()


def card_at(origin: str) -> AgentCard:
    return AgentCard(
        name="scripted",
        description="Does as the first word says.",
        version="1.0.0",
        supported_interfaces=[
            AgentInterface(url=origin + path, protocol_binding=binding, protocol_version=version)
            for version in ("1.0", "0.3")
            for binding, path in (("JSONRPC", "/rpc"), ("HTTP+JSON", "/rest"))
        ],
        capabilities=AgentCapabilities(streaming=True, push_notifications=True),
        default_input_modes=["*/*"],
        default_output_modes=["*/*"],
        skills=[AgentSkill(id="obey", name="Obey", description="Obeys.", tags=["test"])],
    )


port = int(sys.argv[1])
card, webhooks = card_at(f"http://127.0.0.1:{port}"), InMemoryPushNotificationConfigStore()
sender = BasePushNotificationSender(httpx.AsyncClient(timeout=None), webhooks)
handler = DefaultRequestHandler(
    Scripted(), InMemoryTaskStore(), card, push_config_store=webhooks, push_sender=sender
)
routes = [
    Route("/release/{task}", release, methods=["POST"]),
    *create_agent_card_routes(card),
    *create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=True),
    *create_rest_routes(handler, enable_v0_3_compat=True, path_prefix="/rest"),
]
uvicorn.run(Starlette(routes=routes), port=port, access_log=False)
