"""OpenAI's Responses."""

from collections.abc import Iterator

import msgspec

from modeltap.evals.apis import portable
from modeltap.evals.apis.portable import JsonObject
from modeltap.evals.records import Case


def build_body(case: Case) -> JsonObject:
    # The defaults of `store` and `strict` are those of Chat Completions.
    body = {"store": False} | portable.rename_parameters(
        case, output_limit="max_output_tokens", stop="stop"
    )
    body["input"] = [
        item for message in portable.list_messages(case) for item in _convert_message(message)
    ]
    if case.system:
        body["instructions"] = case.system
    if case.tools:
        body["tools"] = portable.convert_tools(
            case,
            lambda fields, schema: {
                "type": "function",
                "strict": False,
                **fields,
                "parameters": schema,
            },
        )
    mode, name = portable.pop_tool_choice(body)
    if mode:
        body["tool_choice"] = {"type": "function", "name": name} if name else mode
    if definition := portable.pop_output_schema(body):
        body["response_format"] = {"type": "json_schema", **definition}
    for parameter, section, field in (
        ("response_format", "text", "format"),
        ("verbosity", "text", "verbosity"),
        ("reasoning_effort", "reasoning", "effort"),
    ):
        if parameter in body:
            portable.add_nested_fields(body, section, {field: body.pop(parameter)})
    return body


def _convert_message(message: JsonObject) -> Iterator[JsonObject]:
    role = message["role"]
    if role == "tool":
        call_id, output = portable.get_tool_call_id(message), portable.join_text(message)
        yield {"type": "function_call_output", "call_id": call_id, "output": output}
    elif role != "assistant" and isinstance(message.get("content"), list):
        parts = portable.convert_content(
            message,
            lambda text: {"type": "input_text", "text": text},
            lambda image: {"type": "input_image", "image_url": image.url, "detail": "auto"},
        )
        yield {"role": role, "content": parts}
    elif text := portable.join_text(message):
        yield {"role": role, "content": text}
    for call in portable.parse_tool_calls(message):
        yield {
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": msgspec.json.encode(call.arguments).decode(),
        }
