"""A caller on a2a-sdk 0.3. agents/callers.py describes its lines, which are spelled as in 0.3."""

import asyncio
import json
import sys
from collections.abc import AsyncIterator
from typing import Any

import httpx
from a2a import types
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory


async def connect(http: httpx.AsyncClient, url: str, binding: str, streaming: bool) -> Client:
    config = ClientConfig(streaming=streaming, httpx_client=http, supported_transports=[binding])
    return ClientFactory(config).create(await A2ACardResolver(http, url).get_agent_card())


async def call(client: Any, method: str, params: Any) -> AsyncIterator[Any]:
    match method:
        case "SendMessage" | "SendStreamingMessage":
            sent = types.MessageSendParams(**params)
            async for event in client.send_message(sent.message, configuration=sent.configuration):
                yield event if isinstance(event, types.Message) else event[1] or event[0]
        case "SubscribeToTask":
            async for task, update in client.resubscribe(types.TaskIdParams(**params)):
                yield update or task
        case "GetTask":
            yield await client.get_task(types.TaskQueryParams(**params))
        case "CancelTask":
            yield await client.cancel_task(types.TaskIdParams(**params))
        case "CreateTaskPushNotificationConfig":
            yield await client.set_task_callback(types.TaskPushNotificationConfig(**params))
        case "GetTaskPushNotificationConfig":
            query = types.GetTaskPushNotificationConfigParams(**params)
            yield await client.get_task_callback(query)
        case _:
            raise NotImplementedError(method)


async def main() -> None:
    async with httpx.AsyncClient(timeout=None) as http:
        while line := await asyncio.to_thread(sys.stdin.readline):
            order = json.loads(line)
            streaming = order["method"] != "SendMessage"
            try:
                client = await connect(http, order["url"], order["binding"], streaming)
                async for result in call(client, order["method"], order["params"]):
                    spelled = result.model_dump(mode="json", exclude_none=True)
                    print(json.dumps({"result": spelled}), flush=True)
                print("{}", flush=True)
            except Exception as error:
                print(json.dumps({"error": f"{type(error).__name__}: {error}"}), flush=True)


asyncio.run(main())
