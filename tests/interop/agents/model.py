"""A mock model server, with OpenAI's chat API and Gemini's, that records what it is sent."""

import base64
import json
import re
from collections.abc import Iterator
from typing import Any

from harness.origin import Exchange, Origin, Request

from .files import Json, sha256

ANSWER = "Filed."
HANDLE = re.compile(r"ZmlsZT[\w+/-]{34}")


class Model(Origin):
    """It says ANSWER. If it is offered tools, it first calls `digest` on each handle it sees."""

    def __init__(self) -> None:
        super().__init__(None)
        self.address = self.url(host="127.0.0.1")
        self.routes["/v1/chat/completions"] = _chat
        self.routes["/v1beta/models/gemini-mock:generateContent"] = _generate


def files_in(request: Request) -> list[tuple[str, str]]:
    """The media type and SHA-256 of each file in a prompt."""
    return [
        (media_type, sha256(base64.urlsafe_b64decode(encoded)))
        for media_type, encoded in _encoded_files(json.loads(request.body))
    ]


def _encoded_files(value: Any) -> Iterator[tuple[str, str]]:
    match value:
        case {"inlineData": blob}:
            yield blob.get("mimeType") or blob["mime_type"], blob["data"]
        case str() if found := re.match("data:([^;]+);base64,", value):
            yield found[1], value[found.end() :]
        case dict() | list():
            for member in value.values() if isinstance(value, dict) else value:
                yield from _encoded_files(member)


def _generate(exchange: Exchange) -> None:
    candidate = {"content": {"role": "model", "parts": [{"text": ANSWER}]}, "finishReason": "STOP"}
    exchange.reply(json.dumps({"candidates": [candidate]}).encode(), "application/json")


def _chat(exchange: Exchange) -> None:
    prompt = json.loads(exchange.body)
    message = _next_message(prompt)
    choice = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    head = {"id": "chat-1", "created": 1, "model": "mock"}
    if prompt.get("stream"):
        chunk = head | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
        events = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
        exchange.reply(events.encode(), "text/event-stream")
    else:
        whole = head | {"object": "chat.completion", "choices": [choice | {"message": message}]}
        exchange.reply(json.dumps(whole).encode(), "application/json")


def _next_message(prompt: Json) -> Json:
    last = prompt["messages"][-1]
    may_call = prompt.get("tools") and last["role"] == "user"
    handles = HANDLE.findall(json.dumps(last)) if may_call else []
    if not handles:
        return {"role": "assistant", "content": ANSWER}
    calls = [
        {
            "id": f"call-{index}",
            "type": "function",
            "function": {"name": "digest", "arguments": json.dumps({"content": handle})},
        }
        for index, handle in enumerate(handles)
    ]
    return {"role": "assistant", "tool_calls": calls}
