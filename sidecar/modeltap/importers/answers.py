"""Builds an `Answer` from logged output that is not an API's response: a message, or text."""

import re
from functools import lru_cache
from typing import Any

from msgspec.json import encode

from modeltap.dialects import Unread
from modeltap.dialects.apis.openai_chat import ChatReader
from modeltap.dialects.codes import UnreadableError
from modeltap.dialects.content import format_json, strip_thinking
from modeltap.dialects.limits import check_value_count
from modeltap.dialects.values import MAX_IDENTIFIER_CHARS
from modeltap.importers.cells import JsonObject, get_field, get_first_object, parse_object
from modeltap.importers.columns import Row
from modeltap.importers.messages import (
    convert_message,
    get_plain_text,
    get_role,
    is_part_list,
    unwrap_message,
)
from modeltap.records import Answer

# Mapped to the Chat Completions values.
_FINISH_REASONS = {
    "max_tokens": "length",
    "max_output_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
    "safety": "content_filter",
    "content-filter": "content_filter",
    "content_filtered": "content_filter",
    "guardrail_intervened": "content_filter",
}
# Fields that surround an answer, and that a model's own JSON is unlikely to have.
_ENVELOPE_FIELD = re.compile(
    r"""["'](?:(?:finish|stop)_?[rR]eason|(?:completion|output)_?[tT]okens|usageMetadata"""
    r"""|response_metadata|generations)["']\s*:|["']role["']\s*:\s*["'](?:assistant|model)["']"""
    r"""|["']object["']\s*:\s*["'](?:chat\.completion|response)|["']id["']\s*:\s*["']chatcmpl-"""
    r"""|["']id["']\s*:\s*["'](?:msg|resp)_\w{20}"""
    r"""|["']parts["']\s*:\s*\[\s*\{\s*["'](?:type|text|content)["']"""
)
# An SDK's object that was logged with `str`.
_OBJECT_REPRESENTATION = re.compile(
    r"(?:ChatCompletion|ModelResponse|Message|Response|GenerateContentResponse|AIMessage)\w*\(\s*\w+="
    r"|content=['\"].* additional_kwargs=|<[\w. <>]+ at 0x|\[object Object]"
)


def parse_answer(row: Row, output: Any, *, wants_json: bool) -> Answer:
    """`output` is the decoded `output` column. Raise `UnreadableError` if it holds no answer."""
    if type(output) is str or not (message := _find_message(output)):
        text = _get_text(row, output, wants_json=wants_json)
        if "tool_calls" not in row:
            answer = build_text_answer(text or "", row.get("finish_reason"))
            if text is None and is_empty(answer):
                raise UnreadableError(Unread.NO_CONTENT)
            return answer
        message = {"content": text, "tool_calls": row.get("tool_calls")}
    if (text := get_plain_text(message)) is not None:
        reason = get_field(message, "finish_reason") or row.get("finish_reason")
        return build_text_answer(text, reason)

    metadata = parse_object(message.get("response_metadata"))  # LangChain's
    reason = get_field(metadata | message, "finish_reason", "stop_reason", "stopReason")
    converted = convert_message(message | {"role": "assistant"})
    answer = build_answer(
        converted,
        reason or row.get("finish_reason"),
        {
            "id": metadata.get("id"),
            "model": get_field(metadata, "model_name", "model"),
            "system_fingerprint": metadata.get("system_fingerprint"),
            "usage": metadata.get("token_usage") or message.get("usage_metadata"),
        },
    )
    content = converted["content"]
    if is_empty(answer) and content is None:
        raise UnreadableError(Unread.NO_CONTENT)
    if is_empty(answer) and type(content) is list and any("text" not in part for part in content):
        raise UnreadableError(Unread.UNRECOGNISED)
    return answer


def build_answer(message: JsonObject, finish_reason: Any, envelope: JsonObject) -> Answer:
    """Parse a Chat Completions `message`, with the response's other fields in `envelope`."""
    choice = {"message": message, "finish_reason": _normalize_finish_reason(finish_reason)}
    reader = ChatReader()
    reader.parse_document(check_value_count(encode(envelope | {"choices": [choice]})))
    return reader.build_answer()


def build_text_answer(text: str, finish_reason: Any) -> Answer:
    """Like `build_answer` for a message that is only text, but faster."""
    empty = _build_empty_answer(_normalize_finish_reason(finish_reason))
    return Answer(
        text=strip_thinking(text),
        refused=empty.refused,
        truncated=empty.truncated,
        finish_reasons=empty.finish_reasons.copy(),
    )


def is_empty(answer: Answer) -> bool:
    """Return whether `answer` has no output, and no finish reason that explains why."""
    return not (answer.text or answer.tool_calls or answer.refused or answer.truncated)


@lru_cache(maxsize=64)
def _build_empty_answer(finish_reason: str) -> Answer:
    return build_answer({}, finish_reason, {})


def _normalize_finish_reason(value: Any) -> str:
    reason = value.strip().lower()[:MAX_IDENTIFIER_CHARS] if type(value) is str else ""
    return _FINISH_REASONS.get(reason, reason)


def _find_message(output: Any) -> JsonObject | None:
    """Return the first choice's message."""
    if type(output) is dict and type(generations := output.get("generations")) is list:
        return _convert_generation(generations, parse_object(output.get("llm_output")))
    message = output if type(output) is dict else get_first_object(output)
    if is_part_list(output):
        return {"content": output}
    if get_role(message) == "assistant" or is_part_list(message.get("content")):
        return unwrap_message(message)
    return None


def _convert_generation(generations: list[Any], metadata: JsonObject) -> JsonObject | None:
    """Return the message of LangChain's `LLMResult`, which has a list of choices per prompt."""
    choices = generations[0] if generations and type(generations[0]) is list else generations
    generation = get_first_object(choices)
    if "text" not in generation and "message" not in generation:
        return None
    message = unwrap_message(generation.get("message") or {"content": generation["text"]})
    for fields in generation.get("generation_info"), message.get("response_metadata"):
        metadata = metadata | parse_object(fields)
    return message | {"response_metadata": metadata}


def _get_text(row: Row, output: Any, *, wants_json: bool) -> str | None:
    """A string is the model's text, even if it is JSON. An object is only if JSON was requested."""
    cell = row.get("output")
    if type(cell) is str:
        if _OBJECT_REPRESENTATION.match(cell):
            raise UnreadableError(Unread.UNRECOGNISED)
        if cell.lstrip().startswith(("{", "[")) and _ENVELOPE_FIELD.search(cell):
            raise UnreadableError(Unread.TRUNCATED if output is cell else Unread.UNRECOGNISED)
        return cell
    if cell in (None, {}, []):
        return None
    text = format_json(cell)
    if type(cell) in (dict, list) and (not wants_json or _ENVELOPE_FIELD.search(text)):
        raise UnreadableError(Unread.UNRECOGNISED)
    return text
