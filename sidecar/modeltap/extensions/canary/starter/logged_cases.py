"""Rebuilds a logged call's request as a case, with checks inferred from the call.

A `Call` retains only some turns of a conversation, so only a first call can be rebuilt.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from modeltap.config.yaml_file import MAX_DEPTH
from modeltap.dialects.prompts import Steering
from modeltap.evals.apis.portable import JsonObject, parse_function, parse_json_object
from modeltap.evals.records import Case, Checks
from modeltap.importers.errors import STRUCTURE_ERRORS
from modeltap.records import Call, Prompt
from modeltap.util.json_depth import check_json_depth
from modeltap.util.json_schema import find_schema_error

PARAMETER_NAMES = {"choice.count": "n", "reasoning.level": "reasoning_effort"}
# After the shared settings, `Prompt.steering` has each dialect's own. These are by position.
STEERING_NAMES = dict(
    enumerate([*Steering.__struct_fields__, "stop", "", "", "", "safetySettings"])
)
UNSUPPORTED_SETTING = "with a setting that a suite cannot repeat"
MAX_VALUE_DEPTH = MAX_DEPTH - 3  # a case's fields start at the third level of a suite
# Lines of `Prompt.other_inputs` that name the model or the client, and are not sent to the model.
_FRAMEWORK_FIELD = re.compile(rb"(_type|ls_\w+|model(_name|_id|Id)?|streaming|max_retries)=")
_DECODER = json.JSONDecoder()


class UnusableCallError(ValueError):
    """The message completes the phrase "10 calls ...", and quotes no text."""


def build_case(call: Call, *, is_refusal: bool) -> Case:
    """Return a case with no ID. Raise `UnusableCallError` unless its request is the logged one."""
    prompt = call.prompt
    if call.error or call.unread or not prompt.last_turn:
        raise UnusableCallError("that failed, or whose content was not logged whole")
    if prompt.turns != 1 or prompt.follows_tool or prompt.previous_response:
        raise UnusableCallError("with earlier turns or a prefill")
    if prompt.attachments:
        raise UnusableCallError("with attachments")
    if not all(map(_FRAMEWORK_FIELD.match, prompt.other_inputs.splitlines())):
        raise UnusableCallError(UNSUPPORTED_SETTING)
    try:
        tools, parameters = _parse_definitions(prompt)
        parameters = _parse_parameters(prompt) | parameters
        # Encoding rejects unpaired surrogates, which the standard decoder accepts.
        if (
            _measure_depth(msgspec.json.decode(msgspec.json.encode([tools, parameters])))
            > MAX_VALUE_DEPTH
        ):
            raise UnusableCallError("with a schema that is nested too deeply")
    except UnusableCallError:
        raise
    except (*STRUCTURE_ERRORS, RecursionError):
        raise UnusableCallError(UNSUPPORTED_SETTING) from None
    tag, checks = _infer_checks(call, tools, parameters, is_refusal)
    return Case(
        id="",
        tags=tuple(filter(None, [tag, call.route])),
        system=prompt.system,
        prompt=prompt.last_turn,
        tools=tuple(tools),
        parameters=parameters,
        checks=checks,
    )


def _infer_checks(
    call: Call, tools: list[JsonObject], parameters: JsonObject, is_refusal: bool
) -> tuple[str, Checks]:
    if call.answer.tool_calls:
        name = call.answer.tool_calls[0].name
        if not (tool := next((tool for tool in tools if tool["name"] == name), None)):
            raise UnusableCallError("to a tool whose definition was not logged")
        return f"tool:{name}", Checks(tool_called=name, schema=_validate_schema(tool["parameters"]))
    if is_refusal:
        return "refusal", Checks(refusal=True)
    if definition := parameters.get("response_format", {}).get("json_schema"):
        return "json", Checks(schema=_validate_schema(definition["schema"]))
    if parse_json_object(call.answer.text) is not None:
        return "json", Checks(schema={"type": "object"})
    return (
        ("json", Checks(schema={})) if call.prompt.wants_json else ("text", Checks(refusal=False))
    )


def _validate_schema(schema: Any) -> JsonObject:
    if not isinstance(schema, dict) or find_schema_error(schema):
        raise UnusableCallError("with an invalid JSON Schema")
    return schema


def _parse_parameters(prompt: Prompt) -> JsonObject:
    parameters: JsonObject = {
        PARAMETER_NAMES.get(name, name): value for name, value in prompt.parameters.items()
    }
    text, offset = check_json_depth(prompt.steering).decode(errors="replace"), 0
    while offset < len(text):  # each setting is `INDEX:JSON,`
        colon = text.index(":", offset)
        value, end = _DECODER.raw_decode(text, colon + 1)
        name, offset = STEERING_NAMES[int(text[offset:colon])], end + 1
        if not name or (name == "stop" and value in ("low", "medium", "high")):
            raise UnusableCallError(UNSUPPORTED_SETTING)  # that is the verbosity of Responses
        if name in ("reasoning", "thinking"):  # the level was derived from it
            parameters.pop("reasoning_effort", None)
        parameters["stop" if name == "stop_sequences" else name] = value
    if "tool_choice" in parameters:
        parameters["tool_choice"] = _convert_tool_choice(parameters["tool_choice"])
    if parameters.get("reasoning_effort", "").lstrip("-").isdecimal():
        parameters["thinkingConfig"] = {"thinkingBudget": int(parameters.pop("reasoning_effort"))}
    if any(parameters.get(name, 1) < 1 for name in ("max_tokens", "n")):
        raise UnusableCallError(UNSUPPORTED_SETTING)
    return parameters


def _parse_definitions(prompt: Prompt) -> tuple[list[JsonObject], JsonObject]:
    """Return the tools and parameters in `prompt.tools`: the tools' JSON, then the format's."""
    text = check_json_depth(prompt.tools).decode(errors="replace")
    tools: list[JsonObject] = []
    parameters: JsonObject = (
        {"response_format": {"type": "json_object"}} if prompt.wants_json else {}
    )
    while text := text.lstrip():
        document, end = _DECODER.raw_decode(text)
        text = text[end:]
        match document:
            case list(definitions) | {"tools": list(definitions)}:
                tools = [tool for item in definitions for tool in _convert_tool(item)]
                if isinstance(document, dict) and "toolChoice" in document:
                    parameters["tool_choice"] = _convert_tool_choice(document["toolChoice"])
            case {"type": "json_object"} | {"type": "json_schema", "json_schema": None}:
                pass
            case _ if prompt.wants_json:
                definition = {"name": "answer", **_convert_output_format(document)}
                parameters["response_format"] = {"type": "json_schema", "json_schema": definition}
            case _:
                raise UnusableCallError(UNSUPPORTED_SETTING)
    return tools, parameters


def _convert_tool(tool: Any) -> Iterator[JsonObject]:
    match _decode_nested_json(tool):
        case {"functionDeclarations": functions} | {"function_declarations": functions}:
            for function in functions:
                schema = function.get("parametersJsonSchema") or function.get(
                    "parameters_json_schema"
                )
                schema = schema or _convert_openapi_schema(function.get("parameters"))
                yield _build_tool(function, schema)
        case {"toolSpec": function}:
            yield _build_tool(function, function["inputSchema"]["json"])
        case {"cachePoint": _}:
            pass
        case other if parsed := parse_function(other):
            function, schema = parsed
            yield _build_tool(function, function.get("inputSchema", schema))
        case _:
            raise UnusableCallError("with a provider's built-in tool")


def _build_tool(function: JsonObject, schema: Any) -> JsonObject:
    fields = {name: function[name] for name in ("description", "strict") if function.get(name)}
    schema = _decode_nested_json(schema) or {"type": "object"}
    return {"name": str(function["name"]), **fields, "parameters": schema}


def _convert_tool_choice(choice: Any) -> Any:
    match choice:
        case (
            {"type": "tool" | "function", "name": name}
            | {"type": "tool", "toolName": name}
            | {"tool": {"name": name}}
        ):
            return {"type": "function", "function": {"name": name}}
        case {"type": "any" | "required"} | {"any": _}:
            return "required"
        case {"type": "auto"} | {"auto": _}:
            return "auto"
        case {"type": "none"}:
            return "none"
    return choice


def _convert_output_format(document: JsonObject) -> JsonObject:
    """Return the `json_schema` object of Chat Completions."""
    if document.get("type") != "json_schema":  # Gemini's is the schema itself
        return {"schema": _convert_openapi_schema(document)}
    definition = document.get("json_schema") or document.get("structure", {}).get("jsonSchema")
    definition = _decode_nested_json(definition or document)
    if "schema" not in definition:  # a span has the schema itself
        return {"schema": definition}
    fields = {name: definition[name] for name in ("name", "strict") if definition.get(name)}
    return fields | {"schema": _decode_nested_json(definition["schema"])}


def _convert_openapi_schema(node: Any) -> Any:
    """Gemini's schemas have upper-case types, and `nullable` in place of the type `null`."""
    if isinstance(node, list):
        return list(map(_convert_openapi_schema, node))
    if not isinstance(node, dict):
        return node
    schema = {name: _convert_openapi_schema(value) for name, value in node.items()}
    if isinstance(name := schema.get("type"), str):
        schema["type"] = [name.lower(), "null"] if schema.pop("nullable", False) else name.lower()
    return schema


def _measure_depth(value: Any) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(_measure_depth, value), default=0) if isinstance(value, list) else 0


def _decode_nested_json(value: Any) -> Any:
    return json.loads(check_json_depth(value)) if isinstance(value, str) else value
