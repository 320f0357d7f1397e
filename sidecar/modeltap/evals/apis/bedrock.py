"""Amazon Bedrock's Converse."""

from typing import Any

import msgspec

from modeltap.evals.apis import portable
from modeltap.evals.apis.portable import Image, JsonObject
from modeltap.evals.records import Case

INFERENCE_FIELDS = {
    "maxTokens": "maxTokens",
    "stopSequences": "stopSequences",
    "temperature": "temperature",
    "top_p": "topP",
    "topP": "topP",
}
# Any other parameter is specific to the model, and is a field of `additionalModelRequestFields`.
TOP_LEVEL_FIELDS = (
    *("inferenceConfig", "toolConfig", "outputConfig", "guardrailConfig", "performanceConfig"),
    *("additionalModelRequestFields", "additionalModelResponseFieldPaths", "requestMetadata"),
    "serviceTier",
)


def build_body(case: Case) -> JsonObject:
    parameters = portable.rename_parameters(case, output_limit="maxTokens", stop="stopSequences")
    body = {name: parameters.pop(name) for name in TOP_LEVEL_FIELDS if name in parameters}
    system, messages = portable.split_system(case)
    body["messages"] = portable.merge_turns(map(_convert_message, messages), "content")
    if system:
        body["system"] = [{"text": system}]
    tool_config = _build_tool_config(case, *portable.pop_tool_choice(parameters))
    portable.add_nested_fields(body, "toolConfig", tool_config)
    if definition := portable.pop_output_schema(parameters):
        schema = msgspec.json.encode(definition["schema"]).decode()
        structure = {"jsonSchema": {"name": definition["name"], "schema": schema}}
        text_format = {"type": "json_schema", "structure": structure}
        portable.add_nested_fields(body, "outputConfig", {"textFormat": text_format})
    if "reasoning_effort" in parameters:
        effort = parameters.pop("reasoning_effort")
        portable.add_nested_fields(body, "outputConfig", {"effort": effort})
    inference_config = {
        field: parameters.pop(name)
        for name, field in INFERENCE_FIELDS.items()
        if name in parameters
    }
    portable.add_nested_fields(body, "inferenceConfig", inference_config)
    portable.add_nested_fields(body, "additionalModelRequestFields", parameters)
    return body


def _build_tool_config(case: Case, mode: str, name: str) -> JsonObject:
    if mode == "none":
        raise ValueError("Converse has no equivalent of `tool_choice: none`")
    tools = portable.convert_tools(
        case, lambda fields, schema: {"toolSpec": {**fields, "inputSchema": {"json": schema}}}
    )
    config: JsonObject = {"tools": tools} if tools else {}
    if name:
        config["toolChoice"] = {"tool": {"name": name}}
    elif mode == "required":
        config["toolChoice"] = {"any": {}}
    return config


def _convert_message(message: JsonObject) -> tuple[str, list[Any]]:
    if message["role"] == "tool":
        call_id, text = portable.get_tool_call_id(message), portable.join_text(message)
        return "user", [{"toolResult": {"toolUseId": call_id, "content": [{"text": text}]}}]
    parts = portable.convert_content(message, lambda text: {"text": text}, _convert_image)
    parts += [
        {"toolUse": {"toolUseId": call.id, "name": call.name, "input": call.arguments}}
        for call in portable.parse_tool_calls(message)
    ]
    return "assistant" if message["role"] == "assistant" else "user", parts


def _convert_image(image: Image) -> JsonObject:
    if not image.data:
        raise ValueError("Converse cannot fetch an image: give it as a data URL")
    image_format = image.media_type.removeprefix("image/")
    return {"image": {"format": image_format, "source": {"bytes": image.data}}}
