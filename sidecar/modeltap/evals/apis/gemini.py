"""Google's generateContent."""

import re
from collections.abc import Iterator
from typing import Any

from modeltap.evals.apis import portable
from modeltap.evals.apis.portable import Image, JsonObject
from modeltap.evals.records import Case

# Any other parameter is a field of `generationConfig`.
TOP_LEVEL_FIELDS = ("safetySettings", "toolConfig", "cachedContent", "labels", "serviceTier")
CALLING_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
# Gemini 3 rejects a function call with no signature. This value is for calls that it did not make.
PLACEHOLDER_SIGNATURE = "skip_thought_signature_validator"


def build_body(case: Case) -> JsonObject:
    parameters = portable.rename_parameters(
        case, output_limit="maxOutputTokens", stop="stopSequences"
    )
    mode, name = portable.pop_tool_choice(parameters)
    body = _convert_parameters(parameters)
    system, messages = portable.split_system(case)
    body["contents"] = portable.merge_turns(_convert_messages(messages), "parts")
    if system:
        body["systemInstruction"] = {"role": "user", "parts": [{"text": system}]}
    if case.tools:
        body["tools"] = _convert_tools(case)
    if mode:
        config = {"mode": CALLING_MODES[mode], **({"allowedFunctionNames": [name]} if name else {})}
        portable.add_nested_fields(body, "toolConfig", {"functionCallingConfig": config})
    return body


def _convert_parameters(parameters: JsonObject) -> JsonObject:
    config: JsonObject = {}
    if definition := portable.pop_output_schema(parameters):
        config = {
            "responseMimeType": "application/json",
            "responseJsonSchema": definition["schema"],
        }
    elif parameters.get("response_format") == {"type": "json_object"}:
        del parameters["response_format"]
        config = {"responseMimeType": "application/json"}
    if "n" in parameters:
        config["candidateCount"] = parameters.pop("n")
    if "reasoning_effort" in parameters:
        config["thinkingConfig"] = {
            "thinkingLevel": str(parameters.pop("reasoning_effort")).upper()
        }
    parameters = _convert_to_camel_case(parameters)
    body = {name: parameters.pop(name) for name in TOP_LEVEL_FIELDS if name in parameters}
    if not isinstance(native := parameters.pop("generationConfig", {}), dict):
        raise ValueError("the parameter `generationConfig` must be a mapping")
    return body | {"generationConfig": config | parameters | _convert_to_camel_case(native)}


def _convert_to_camel_case(fields: JsonObject) -> JsonObject:
    return {
        re.sub("_(.)", lambda match: match[1].upper(), name): value
        for name, value in fields.items()
    }


def _convert_messages(messages: list[JsonObject]) -> Iterator[tuple[str, list[Any]]]:
    function_names: dict[str, str] = {}  # by call ID
    for message in messages:
        if message["role"] == "tool":
            call_id, text = portable.get_tool_call_id(message), portable.join_text(message)
            if call_id not in function_names:
                raise ValueError(f"no earlier tool call has the ID {call_id!r}")
            response = portable.parse_json_object(text) or {"output": text}
            result = {"name": function_names[call_id], "response": response}
            yield "user", [{"functionResponse": result}]
            continue
        parts = portable.convert_content(message, lambda text: {"text": text}, _convert_image)
        for call in portable.parse_tool_calls(message):
            function_names[call.id] = call.name
            function = {"name": call.name, "args": call.arguments}
            parts.append({"functionCall": function, "thoughtSignature": PLACEHOLDER_SIGNATURE})
        role = "model" if message["role"] in ("assistant", "model") else "user"
        yield role, message["parts"] if isinstance(message.get("parts"), list) else parts


def _convert_image(image: Image) -> JsonObject:
    if image.data:
        return {"inlineData": {"mimeType": image.media_type, "data": image.data}}
    return {"fileData": {"fileUri": image.url}}


def _convert_tools(case: Case) -> list[JsonObject]:
    """A built-in tool is written as `type: googleSearch`, with its options beside the type."""
    declarations, built_in_tools = [], []
    for tool in case.tools:
        if parsed := portable.parse_function(tool):
            fields, schema = parsed
            declaration = {name: fields[name] for name in ("name", "description") if name in fields}
            declarations.append(declaration | {"parametersJsonSchema": schema})
        else:
            options = dict(tool)
            built_in_tools.append({str(options.pop("type", "")): options})
    return ([{"functionDeclarations": declarations}] if declarations else []) + built_in_tools
