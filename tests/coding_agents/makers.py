"""Stand-ins for the makers' services: a model in three formats, and the logins.

The model is told "Please run COMMAND now". It calls the agent's shell tool once, and when it has
the result it says "Finished with COMMAND".
"""

import base64
import gzip
import json
import re
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from harness.origin import Exchange, Origin

type Json = dict[str, Any]

TASK = re.compile(r"Please run (.+?) now")
FRESH = "fresh-token"
# Both steps of a login by device code, merged.
DEVICE = {"interval": "0"} | dict.fromkeys(
    ["device_auth_id", "user_code", "authorization_code", "code_challenge", "code_verifier"],
    "dummy",
)
WORKSPACE = {
    "id": "account",
    "plan_type": "plus",
    "workspace_backend_origin": "https://chatgpt.com",
    "account_routing_override": "NO_CONSTRAINT",
}


@dataclass
class Turn:
    """The model's answer: a call to `tool` with `command`, or else `text`."""

    text: str = "Nothing to do"
    tool: str = ""
    command: str = ""


class Makers:
    """`results` holds what each command printed, as the model was told."""

    def __init__(self, origin: Origin):
        self.results: dict[str, str] = {}
        self.routes: dict[str, Callable[[Exchange], None]] = {
            r"/v1/messages": self.messages,
            r"/responses": self.responses,
            r":(streamG|g)enerateContent": self.generate,
            r"/oauth/token|^/token": answer(tokens),
            r"/deviceauth/\w+": answer(lambda: DEVICE),
            r"^/tokeninfo": answer(lambda: {"expires_in": 3600, "scope": "email"}),
            r"^/oauth2/v2/userinfo": answer(lambda: {"email": "user@files.test"}),
            r":loadCodeAssist": answer(
                lambda: {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "p"}
            ),
            r"/wham/accounts/check": answer(lambda: {"accounts": [WORKSPACE]}),
            r"^/v1internal:\w+|/hello": answer(dict),
        }
        origin.otherwise = self.route

    def route(self, exchange: Exchange) -> None:
        for pattern, serve in self.routes.items():
            if re.search(f"({pattern})$", exchange.path.partition("?")[0]):
                return serve(exchange)
        exchange.reply(b"{}", "application/json", 404)

    def decide(self, history: list[Json], tools: Any, shells: list[str], result: str) -> Turn:
        """`result` is what marks a tool's result in this format."""
        said = [json.dumps(each) for each in history]
        tasks = [(at, task) for at, text in enumerate(said) for task in TASK.findall(text)]
        offered = [name for name in shells if f'"name": "{name}"' in json.dumps(tools)]
        if not (tasks and offered):
            return Turn()
        at, command = tasks[-1]
        if results := [text for text in said[at:] if result in text]:
            self.results[command] = results[-1]
            return Turn(f"Finished with {command}")
        return Turn(tool=offered[0], command=command)

    def messages(self, exchange: Exchange) -> None:
        request = read(exchange)
        turn = self.decide(
            request["messages"], request.get("tools"), ["Bash", "bash"], '"tool_result"'
        )
        block: Json = {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": turn.text}
        if turn.tool:
            arguments = json.dumps({"command": turn.command, "description": "Do the task"})
            block = {"type": "tool_use", "id": name("toolu"), "name": turn.tool, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": arguments}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": name("msg"), "type": "message", "role": "assistant", "content": []}
        stop = {"stop_reason": "tool_use" if turn.tool else "end_turn"}
        stream(
            exchange,
            {
                "type": "message_start",
                "message": message | {"model": request["model"], "usage": usage},
            },
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": usage},
            {"type": "message_stop"},
        )

    def responses(self, exchange: Exchange) -> None:
        request = read(exchange)
        # Codex also asks for a title, in a conversation that quotes the task.
        shells = [] if "format" in request.get("text", {}) else ["exec", "bash"]
        turn = self.decide(request["input"], request, shells, '_call_output"')
        content = [{"type": "output_text", "text": turn.text}]
        item: Json = {"type": "message", "role": "assistant", "content": content}
        call = {"call_id": name("call"), "name": turn.tool}
        if turn.tool == "exec":
            # Codex has its model call tools from JavaScript.
            arguments = json.dumps({"cmd": turn.command, "yield_time_ms": 30_000})
            code = f"text(await tools.exec_command({arguments}))"
            script = f'// @exec: {{"yield_time_ms": 120000}}\n{code}'
            item = call | {"type": "custom_tool_call", "input": script}
        elif turn.tool:
            arguments = json.dumps({"command": turn.command, "description": "Do the task"})
            item = call | {"type": "function_call", "arguments": arguments}
        item |= {"id": name("item"), "status": "completed"}
        usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
        response = {"id": name("resp"), "created_at": 1, "model": request["model"], "usage": usage}
        delta = {"type": "response.output_text.delta", "item_id": item["id"], "delta": turn.text}
        stream(
            exchange,
            {"type": "response.created", "response": response},
            {"type": "response.output_item.added", "output_index": 0, "item": item},
            *([] if turn.tool else [delta]),
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": response},
        )

    def generate(self, exchange: Exchange) -> None:
        body = read(exchange)
        request = body.get("request", body)
        turn = self.decide(
            request["contents"], request.get("tools"), ["run_shell_command"], '"functionResponse"'
        )
        call = {"name": turn.tool, "args": {"command": turn.command}}
        part = {"functionCall": call} if turn.tool else {"text": turn.text}
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        result: Json = {"candidates": [candidate]}
        if "request" in body:
            result = {"response": result}
        if ":stream" in exchange.path:
            stream(exchange, result)
        else:
            answer(lambda: result)(exchange)


def tokens() -> Json:
    """What every maker's token endpoint answers, merged."""
    token = jwt(time.time() + 86_400, FRESH)
    return {
        "access_token": token,
        "id_token": token,
        "refresh_token": "dummy",
        "token_type": "Bearer",
        "expires_in": 86_400,
        "scope": "user:inference user:profile",
    }


def jwt(expiry: float, signature: str) -> str:
    account = {"chatgpt_account_id": "account", "chatgpt_plan_type": "plus", "chatgpt_user_id": "u"}
    claims = {
        "exp": int(expiry),
        "email": "user@files.test",
        "https://api.openai.com/auth": account,
    }
    parts = [base64.urlsafe_b64encode(json.dumps(it).encode()) for it in ({"alg": "none"}, claims)]
    return ".".join([*(part.decode().rstrip("=") for part in parts), signature])


def read(exchange: Exchange) -> Json:
    body = exchange.body
    if exchange.headers["Content-Encoding"] == "gzip":
        body = gzip.decompress(body)
    elif exchange.headers["Content-Encoding"] == "zstd":
        body = subprocess.check_output(["zstd", "--decompress"], input=body)
    return dict(json.loads(body))


def answer(make: Callable[[], Json]) -> Callable[[Exchange], None]:
    return lambda exchange: exchange.reply(json.dumps(make()).encode(), "application/json")


def stream(exchange: Exchange, *events: Json) -> None:
    exchange.begin({"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
    for event in events:
        title = f"event: {event['type']}\n" if "type" in event else ""
        exchange.chunk(f"{title}data: {json.dumps(event)}\n\n".encode())
    exchange.chunk(b"")


def name(kind: str) -> str:
    return f"{kind}_{time.time_ns()}"
