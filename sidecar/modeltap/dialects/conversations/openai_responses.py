"""OpenAI's Responses API."""

from collections.abc import Iterator

from msgspec import Raw

from modeltap.dialects.apis.openai_responses import DIALECT, TOOL_CALLS
from modeltap.dialects.content import ABSENT, format_json
from modeltap.dialects.conversations.api import (
    ContentPart,
    ConversationApi,
    JsonObject,
    Replacement,
    encode_event,
    format_content,
    parse_tool_calls,
)
from modeltap.dialects.lenient import Decoder, Wire
from modeltap.records import Prompt
from modeltap.records.guard import Conversation, Turn


class _Item(Wire):
    type: str | None = None
    role: str | None = None
    content: str | list[ContentPart] | None = None
    output: Raw = ABSENT


class _ToolResult(Wire):
    output: str | list[ContentPart] | ContentPart | None = None


class _Format(Wire):
    schema: JsonObject | None = None


class _Text(Wire):
    format: _Format | None = None


class _StoredPrompt(Wire):
    id: str | None = None


class _Request(Wire):
    input: str | list[Raw] | None = None
    prompt: _StoredPrompt | None = None
    text: _Text | None = None


_REQUEST = Decoder(_Request)
_ITEM = Decoder(_Item)
_TOOL_RESULT = Decoder(_ToolResult)


def _parse_conversation(body: bytes, prompt: Prompt) -> Conversation:
    request, system = _REQUEST.decode(body), prompt.system
    is_partial = bool(prompt.previous_response or prompt.conversation or request.prompt)
    if request.prompt and request.prompt.id:  # the dialect puts this ID on the first line
        system = system.partition("\n")[2]
    turns = [Turn(role="user", text=request.input)] if isinstance(request.input, str) else []
    for raw_item in request.input if isinstance(request.input, list) else ():
        item = _ITEM.decode(raw_item)
        if item.role == "user":
            turns.append(Turn(role="user", text=format_content(item.content)))
        elif item.role == "assistant":
            turns.append(Turn(role="assistant", text=format_content(item.content)))
        elif item.type in TOOL_CALLS:
            # One answer spans several items, so its calls join the preceding assistant turn.
            continues_turn = turns and turns[-1].role == "assistant"
            previous = turns.pop() if continues_turn else Turn(role="assistant")
            calls = previous.tool_calls + parse_tool_calls(DIALECT, {"output": [raw_item]})
            turns.append(Turn(role="assistant", text=previous.text, tool_calls=calls))
        elif item.type == "shell_call_output":
            turns.append(Turn(role="tool", text=format_json(item.output)))
        elif item.output:
            output = _TOOL_RESULT.decode(raw_item).output
            turns.append(Turn(role="tool", text=format_content(output)))
        elif not item.role and item.type in (None, "item_reference", "compaction"):
            is_partial = True
    output_format = (request.text or _Text()).format or _Format()
    return Conversation(
        system=system,
        turns=tuple(turns),
        schema=output_format.schema,
        wants_json=prompt.wants_json,
        is_partial=is_partial,
    )


def _merge_events(events: list[JsonObject]) -> JsonObject:
    response: JsonObject = [event["response"] for event in events if event.get("response")][-1]
    items = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
    return response | {"output": response.get("output") or items}


def _replace_answer(response: JsonObject, replacement: Replacement) -> JsonObject:
    text = replacement.text
    part: JsonObject = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    if replacement.blocked and replacement.wants_json:  # SDKs would parse `output_text` as JSON
        part = {"type": "refusal", "refusal": text}
    items = response["output"]
    if [item["type"] for item in items if item["type"] != "reasoning"] == ["message"]:
        # In the next request, a message ID is valid only together with its reasoning item's ID.
        message = next(item for item in items if item["type"] == "message")
        retained_items = [_strip_reasoning_text(item) for item in items if item is not message]
    else:
        message = {"id": f"msg_{response['id'].removeprefix('resp_')}", "type": "message"}
        retained_items = [item for item in items if item["type"] == "compaction"]
    message = message | {"role": "assistant", "status": "completed", "content": [part]}
    output = [*retained_items, message]
    replaced = response | {"output": output, "status": "completed", "incomplete_details": None}
    return replaced | ({"output_text": text} if "output_text" in response else {})


def _strip_reasoning_text(reasoning: JsonObject) -> JsonObject:
    return {name: value for name, value in reasoning.items() if name != "content"} | {"summary": []}


def _encode_stream(response: JsonObject, request: JsonObject) -> Iterator[bytes]:
    for number, (event_type, fields) in enumerate(_iter_events(response)):
        yield encode_event(event_type, sequence_number=number, **fields)


def _iter_events(response: JsonObject) -> Iterator[tuple[str, JsonObject]]:
    initial: JsonObject = response | {"status": "in_progress", "output": [], "usage": None}
    yield "response.created", {"response": initial}
    yield "response.in_progress", {"response": initial}
    for index, item in enumerate(response["output"]):
        position = {"output_index": index}
        if item["type"] == "message":
            empty = item | {"content": [], "status": "in_progress"}
            yield "response.output_item.added", position | {"item": empty}
            part_position = position | {"item_id": item.get("id"), "content_index": 0}
            yield from _iter_part_events(item["content"][0], part_position)
        else:
            yield "response.output_item.added", position | {"item": item}
        yield "response.output_item.done", position | {"item": item}
    yield "response.completed", {"response": response}


def _iter_part_events(part: JsonObject, position: JsonObject) -> Iterator[tuple[str, JsonObject]]:
    field = "refusal" if part["type"] == "refusal" else "text"
    yield "response.content_part.added", position | {"part": part | {field: ""}}
    yield f"response.{part['type']}.delta", position | {"delta": part[field], "logprobs": []}
    yield f"response.{part['type']}.done", position | {field: part[field], "logprobs": []}
    yield "response.content_part.done", position | {"part": part}


API = ConversationApi(_parse_conversation, _merge_events, _replace_answer, _encode_stream)
