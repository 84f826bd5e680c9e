"""Respells calls for a2a-sdk 0.3, and its results as 1.0, with the newer SDK's own conversions."""

from typing import Any

from a2a import types
from a2a.compat.v0_3 import conversions
from a2a.compat.v0_3 import types as old
from google.protobuf.json_format import MessageToDict, ParseDict

from .files import Json


def request(method: str, params: Json) -> Any:
    spelled: Any
    match method:
        case "SendMessage" | "SendStreamingMessage":
            sent = ParseDict(params, types.SendMessageRequest())
            spelled = conversions.to_compat_send_message_request(sent, 1).params
        case "CreateTaskPushNotificationConfig":
            config = ParseDict(params, types.TaskPushNotificationConfig())
            spelled = conversions.to_compat_task_push_notification_config(config)
        case "GetTaskPushNotificationConfig":
            return {"id": params["taskId"], "pushNotificationConfigId": params["id"]}
        case _:
            return params
    return spelled.model_dump(mode="json", exclude_none=True)


def result(method: str, value: Json) -> Any:
    match method:
        case "GetTask" | "CancelTask":
            return MessageToDict(conversions.to_core_task(old.Task(**value)))
        case "CreateTaskPushNotificationConfig" | "GetTaskPushNotificationConfig":
            config = old.TaskPushNotificationConfig(**value)
            return MessageToDict(conversions.to_core_task_push_notification_config(config))
        case _:
            event = old.SendStreamingMessageSuccessResponse.model_validate({"result": value})
            return MessageToDict(conversions.to_core_stream_response(event))
