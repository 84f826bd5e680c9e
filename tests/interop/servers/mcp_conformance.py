"""What the conformance suite's scenarios ask of a server, on stdio and in both eras.

It is plain JSON-RPC, so that it starts in milliseconds: the suite opens a session per scenario.
"""

import base64
import io
import json
import os
import sys
import wave
from collections.abc import Iterable
from typing import Any

type Json = dict[str, Any]
OLD, NEW = "2025-11-25", "2026-07-28"
MCP = "io.modelcontextprotocol/"
INFO = {"name": "conformance", "version": "1"}
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg=="
# They look like files, and must come back as they are.
STATES = [base64.b64encode(os.urandom(2000)).decode() for _ in range(2)]


class Refusal(Exception):
    def __init__(self, code: int, message: str, **data: Any):
        self.error = {"code": code, "message": message, "data": data}


def silence() -> str:
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(2000))
    return base64.b64encode(file.getvalue()).decode()


def text(words: object) -> Json:
    return {"type": "text", "text": str(words)}


def form(**fields: Json) -> Json:
    params = {"message": "Fill this in", "requestedSchema": {**ANY, "properties": fields}}
    return {"method": "elicitation/create", "params": params}


def listing(names: Iterable[str], **members: Any) -> list[Json]:
    return [{"name": name, "description": name, **members} for name in names]


ANY, STRING = {"type": "object"}, {"type": "string"}
CHOICE = {**STRING, "enum": ["option1", "option2", "opt1"]}
TITLED = [{"const": "value1", "title": "One"}, {"const": "value2", "title": "Two"}]
IMAGE = {"type": "image", "mimeType": "image/png", "data": PNG}
NOTE = {"uri": "test://static-text", "mimeType": "text/plain", "text": "A note."}
BLOB = {"uri": "test://static-binary", "mimeType": "image/png", "blob": PNG}
RESOURCES = [BLOB, NOTE, {"uri": "test://template/123/data", "text": "Data for 123."}]
NAME, ROOTS = form(name=STRING), {"method": "roots/list", "params": {}}
SAMPLE = {
    "method": "sampling/createMessage",
    "params": {"messages": [{"role": "user", "content": IMAGE}], "maxTokens": 100},
}
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "address", **STRING}},
    "properties": {"from": {"$ref": "#address"}, "to": {"$ref": "#/$defs/address"}},
    "allOf": [{"anyOf": [{"maxProperties": 0}, {"required": ["to"]}]}],
    "if": {"required": ["from"]},
    "then": {"required": ["to"]},
    "else": {"maxProperties": 1},
    "additionalProperties": False,
}

# The content of each tool's result, and of each prompt.
TOOLS: dict[str, list[Json]] = {
    "test_simple_text": [text("Hello.")],
    "test_image_content": [IMAGE],
    "test_audio_content": [{"type": "audio", "mimeType": "audio/wav", "data": silence()}],
    "test_embedded_resource": [{"type": "resource", "resource": BLOB}],
    "test_multiple_content_types": [text("Two:"), IMAGE, {"type": "resource", "resource": NOTE}],
    "test_logging_tool": [text("Nobody asked for logs.")],
}
PROMPTS: dict[str, list[Json]] = {
    "test_simple_prompt": [text("Hello.")],
    "test_prompt_with_arguments": [],
    "test_prompt_with_embedded_resource": [{"type": "resource", "resource": BLOB}],
    "test_prompt_with_image": [IMAGE, text("What is this?")],
    "test_input_required_result_prompt": [text("Thank you.")],
}
# In a session, a tool asks its question in mid-call.
QUESTIONS = {
    "test_sampling": SAMPLE,
    "test_elicitation": form(username=STRING, email=STRING),
    "test_elicitation_sep1034_defaults": form(
        name={**STRING, "default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status={**STRING, "enum": ["active", "inactive"], "default": "active"},
        verified={"type": "boolean", "default": True},
    ),
    "test_elicitation_sep1330_enums": form(
        untitledSingle=CHOICE,
        titledSingle={**STRING, "oneOf": TITLED},
        legacyEnum={**CHOICE, "enumNames": ["One", "Two", "Three"]},
        untitledMulti={"type": "array", "items": CHOICE},
        titledMulti={"type": "array", "items": {"anyOf": TITLED}},
    ),
}
# Without one, it returns its questions, a round at a time.
ROUNDS: dict[str, list[Json]] = {
    "test_streaming_elicitation": [{"user_name": NAME}],
    "test_missing_capability": [{"sample": SAMPLE}],
    "test_input_required_result_elicitation": [{"user_name": NAME}],
    "test_input_required_result_sampling": [{"sample": SAMPLE}],
    "test_input_required_result_list_roots": [{"roots": ROOTS}],
    "test_input_required_result_request_state": [{"user_name": NAME}],
    "test_input_required_result_tampered_state": [{"user_name": NAME}],
    "test_input_required_result_multiple_inputs": [{"a": NAME, "b": SAMPLE, "c": ROOTS}],
    "test_input_required_result_multi_round": [{"step1": NAME}, {"step2": form(color=STRING)}],
    "test_input_required_result_capabilities": [{"sample": SAMPLE}],
    "test_input_required_result_prompt": [{"context": form(context=STRING)}],
}
CHANGES = {"test_trigger_tool_change": "tools", "test_trigger_prompt_change": "prompts"}
ACTIONS = ["test_error_handling", "test_tool_with_logging", "test_tool_with_progress"]
FORMALITIES = ["ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"]
CAPABILITIES: Json = {"logging": {}, "completions": {}, "resources": {"subscribe": True}}
CAPABILITIES |= {kind: {"listChanged": True} for kind in CHANGES.values()}
subscriptions: dict[int | str, Json] = {}


def send(**message: Any) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def notify(what: str, **params: Any) -> None:
    send(method=f"notifications/{what}", params=params)


def input_required(params: Json) -> Json | None:
    """The questions that the client has yet to answer."""
    state, answers = params.get("requestState", STATES[0]), params.get("inputResponses") or {}
    if state not in STATES:
        raise Refusal(-32602, "The state was altered")
    rounds = zip(ROUNDS.get(params["name"], []), STATES, strict=False)
    for questions, next_state in list(rounds)[STATES.index(state) :]:
        if all(isinstance(answers.get(key), dict) for key in questions):
            continue
        for needed in (question["method"].partition("/")[0] for question in questions.values()):
            if needed not in params["_meta"][f"{MCP}clientCapabilities"]:
                raise Refusal(-32021, "Missing capability", requiredCapabilities={needed: {}})
        result = {"resultType": "input_required", "inputRequests": questions}
        return {**result, "requestState": next_state}
    return None


def call(name: str, meta: Json) -> Json:
    if name in QUESTIONS:
        send(id="question", **QUESTIONS[name])
        return {"content": [text(json.loads(input())["result"])]}
    if name in CHANGES:
        for listener, wanted in subscriptions.items():
            if wanted.get(f"{CHANGES[name]}ListChanged"):
                notify(f"{CHANGES[name]}/list_changed", _meta={f"{MCP}subscriptionId": listener})
    elif name not in [*TOOLS, *ROUNDS, *ACTIONS]:
        raise Refusal(-32602, "Unknown tool")
    for step in (0, 50, 100):
        if name == "test_tool_with_logging":
            notify("message", level="info", data=f"At {step}%")
        if "progressToken" in meta:
            notify("progress", progressToken=meta["progressToken"], progress=step, total=100)
    return {"content": TOOLS.get(name, [text("Done.")]), "isError": name == "test_error_handling"}


def answer(method: str, params: Json, era: str) -> Json:
    cached = {"ttlMs": 0, "cacheScope": "public"} if era == NEW else {}
    match method:
        case "initialize" if era == OLD:
            return {"protocolVersion": OLD, "capabilities": CAPABILITIES, "serverInfo": INFO}
        case _ if era == OLD and method in FORMALITIES:
            return {}
        case "server/discover":
            return {"supportedVersions": [NEW], "capabilities": CAPABILITIES, **cached}
        case "tools/call" | "prompts/get" if questions := input_required(params):
            return questions
        case "tools/list":
            names = [*TOOLS, *QUESTIONS, *ROUNDS, *CHANGES, *ACTIONS]
            tools = listing((it for it in names if it not in PROMPTS), inputSchema=ANY)
            tools += listing(["json_schema_2020_12_tool"], inputSchema=SCHEMA)
            return {"tools": tools, **cached}
        case "tools/call":
            return call(params["name"], params.get("_meta", {}))
        case "prompts/list":
            return {"prompts": listing(PROMPTS), **cached}
        case "prompts/get":
            blocks = [*PROMPTS[params["name"]], *map(text, params.get("arguments", {}).values())]
            return {"messages": [{"role": "user", "content": block} for block in blocks]}
        case "resources/list":
            return {"resources": [{"uri": it["uri"], "name": "a"} for it in RESOURCES], **cached}
        case "resources/templates/list":
            templates = listing(["data"], uriTemplate="test://template/{id}/data")
            return {"resourceTemplates": templates, **cached}
        case "resources/read":
            if contents := [it for it in RESOURCES if it["uri"] == params["uri"]]:
                return {"contents": contents, **cached}
            raise Refusal(-32602, "Unknown resource", uri=params["uri"])
        case "completion/complete":
            return {"completion": {"values": []}}
    raise Refusal(-32601, "Unknown method")


def answer_without_session(method: str, params: Json) -> Json:
    meta = params.get("_meta", {})
    if not {f"{MCP}protocolVersion", f"{MCP}clientCapabilities"} <= meta.keys():
        raise Refusal(-32602, "Incomplete _meta")
    if (version := meta[f"{MCP}protocolVersion"]) != NEW:
        raise Refusal(-32022, "Unsupported version", supported=[NEW], requested=version)
    result = {"resultType": "complete", "_meta": {f"{MCP}serverInfo": INFO}}
    return result | answer(method, params, NEW)


has_session = False
for request in map(json.loads, sys.stdin):
    method, params = request["method"], request.get("params", {})
    has_session |= method == "initialize" and "protocolVersion" in params
    try:
        if method == "notifications/cancelled":
            subscriptions.pop(params["requestId"], None)
        elif method == "subscriptions/listen":
            wanted = subscriptions[request["id"]] = params["notifications"]
            tag = {f"{MCP}subscriptionId": request["id"]}
            notify("subscriptions/acknowledged", notifications=wanted, _meta=tag)
        elif "id" in request and has_session:
            send(id=request["id"], result=answer(method, params, OLD))
        elif "id" in request:
            send(id=request["id"], result=answer_without_session(method, params))
    except Refusal as refusal:
        send(id=request["id"], error=refusal.error)
