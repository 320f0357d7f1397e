"""OpenAI's Chat Completions."""

import msgspec

from modeltap.evals.apis import portable
from modeltap.evals.apis.portable import JsonObject
from modeltap.evals.records import Case


def build_body(case: Case) -> JsonObject:
    system = [{"role": "system", "content": case.system}] if case.system else []
    messages = [*system, *map(_encode_arguments, portable.list_messages(case))]
    body = {**case.parameters, "messages": messages}
    if case.tools:
        body["tools"] = portable.convert_tools(
            case,
            lambda fields, schema: {
                "type": "function",
                "function": {**fields, "parameters": schema},
            },
        )
    return body


def _encode_arguments(message: JsonObject) -> JsonObject:
    """A suite may give a tool call's arguments as a mapping, but the API requires JSON text."""

    def encode_call(call: object) -> object:
        match call:
            case {"function": {"arguments": dict(arguments)} as function, **fields}:
                function = {**function, "arguments": msgspec.json.encode(arguments).decode()}
                return {"type": "function", **fields, "function": function}
        return call

    if isinstance(calls := message.get("tool_calls"), list):
        return message | {"tool_calls": list(map(encode_call, calls))}
    return message
