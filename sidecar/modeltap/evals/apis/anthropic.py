"""Anthropic's Messages."""

from modeltap.evals.apis import portable
from modeltap.evals.apis.portable import Image, JsonObject
from modeltap.evals.records import Case


def build_body(case: Case) -> JsonObject:
    body = portable.rename_parameters(case, output_limit="max_tokens", stop="stop_sequences")
    system, messages = portable.split_system(case)
    # The API merges consecutive user messages, such as the results of parallel calls.
    body["messages"] = list(map(_convert_message, messages))
    if system:
        body["system"] = system
    if case.tools:
        body["tools"] = portable.convert_tools(
            case, lambda fields, schema: {**fields, "input_schema": schema}
        )
    mode, name = portable.pop_tool_choice(body)
    if name:
        body["tool_choice"] = {"type": "tool", "name": name}
    elif mode:
        body["tool_choice"] = {"type": "any" if mode == "required" else mode}
    if definition := portable.pop_output_schema(body):
        output_format = {"type": "json_schema", "schema": definition["schema"]}
        portable.add_nested_fields(body, "output_config", {"format": output_format})
    if "reasoning_effort" in body:
        portable.add_nested_fields(body, "output_config", {"effort": body.pop("reasoning_effort")})
    return body


def _convert_message(message: JsonObject) -> JsonObject:
    if message["role"] == "tool":
        result = {
            "type": "tool_result",
            "tool_use_id": portable.get_tool_call_id(message),
            "content": portable.join_text(message),
        }
        return {"role": "user", "content": [result]}
    calls = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
        for call in portable.parse_tool_calls(message)
    ]
    if not calls and not isinstance(message.get("content"), list):
        return message
    parts = portable.convert_content(
        message, lambda text: {"type": "text", "text": text}, _convert_image
    )
    return {"role": message["role"], "content": parts + calls}


def _convert_image(image: Image) -> JsonObject:
    inline = {"type": "base64", "media_type": image.media_type, "data": image.data}
    return {"type": "image", "source": inline if image.data else {"type": "url", "url": image.url}}
