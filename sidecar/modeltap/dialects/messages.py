"""A request's messages. Only those whose text a `Prompt` includes are decoded."""

from collections.abc import Sequence
from typing import cast

from msgspec import Raw, Struct
from xxhash import xxh3_64

from modeltap.dialects.attachments import InputPart
from modeltap.dialects.codes import UnreadableError
from modeltap.dialects.content import ABSENT, format_json
from modeltap.dialects.lenient import Decoder, Wire, get_offset
from modeltap.records import Prompt
from modeltap.records.call import Attachment

MAX_ATTACHMENTS = 256  # per prompt
_MIN_STRIP_BYTES = 8192  # a shorter request is decoded faster than it is stripped

_SYSTEM_ROLES = frozenset({"system", "developer"})
_TOOL_ROLES = frozenset({"tool", "function"})
_INPUT_ROLES = _TOOL_ROLES | {"user"}

type _Content = str | list[InputPart] | dict[str, Raw] | int | float | None


class Turn(Struct):
    """The decoded content of a message, or of consecutive tool results."""

    text: str = ""
    attachments: list[Attachment] = []
    has_tool_result: bool = False


class Message(Wire):
    role: str | None = None
    content: Raw = ABSENT
    tool_calls: Raw = ABSENT

    def parse_turn(self) -> Turn:
        """Tool results are included, since Anthropic puts them in user messages."""
        return parse_content(self.content)

    def get_payloads(self) -> tuple[Raw, ...]:
        """Return the undecoded fields that the model sees."""
        return self.content, self.tool_calls


_CONTENT = Decoder(cast("type[_Content]", _Content))


def parse_content(raw: Raw, *, is_nested: bool = False) -> Turn:
    content = decode_optional(_CONTENT, raw)
    if content is None or isinstance(content, str):
        return Turn(content or "")
    if not isinstance(content, list):
        return Turn(format_json(content))
    turn, texts = Turn(), []
    turn.has_tool_result = not is_nested and any(part.type == "tool_result" for part in content)
    for part in content:
        if part.text:
            texts.append(part.text)
        elif turn.has_tool_result and part.content:
            result = parse_content(part.content, is_nested=True)
            texts.append(result.text)
            turn.attachments += result.attachments
        elif part.text is None and part.type not in (None, "tool_result"):
            turn.attachments.append(part.parse_attachment())
    turn.text = "\n".join(filter(None, texts))
    return turn


def decode_optional[T](decoder: Decoder[T], raw: Raw) -> T | None:
    """Return None if `raw` is absent or unreadable."""
    try:
        return decoder.decode(raw) if raw else None
    except UnreadableError:
        return None


def strip_messages(data: bytes, messages: Sequence[Message] | None) -> bytes:
    """Cut the bulk of `messages` out of their request `data`, so that decoding it again is cheap.

    The cut starts and ends at a message's value, at the same depth, so the rest is valid JSON.
    """
    if len(data) < _MIN_STRIP_BYTES or not messages:
        return data
    first, last = (max(messages[index].get_payloads(), key=len) for index in (0, -1))
    start, end = get_offset(first, data), get_offset(last, data) + len(last)
    if first and last and 0 < start < end < len(data):  # repaired text is in another buffer
        return data[:start] + b"0" + data[end:]
    return data


def set_prompt_messages(prompt: Prompt, system: Raw, messages: Sequence[Message]) -> None:
    """Set the fields of `prompt` that come from its instructions and messages."""
    instructions = [system] if system else []
    dialogue = []
    for message in messages:
        if message.role in _SYSTEM_ROLES:
            instructions.append(message.content)
        else:
            dialogue.append(message)
    texts = [parse_content(content, is_nested=True).text for content in instructions]
    prompt.system = "\n".join(filter(None, texts))
    prompt.turns = len(dialogue)

    last_range = _find_last_turn(dialogue, len(dialogue))
    answer_end = last_range.start  # of the previous call's answer
    while answer_end and dialogue[answer_end - 1].role in _INPUT_ROLES:
        answer_end -= 1
    previous_range = _find_last_turn(dialogue, answer_end)
    first_range = next(
        (range(index, index + 1) for index, item in enumerate(dialogue) if item.role == "user"),
        range(0),
    )
    turns = {
        indexes: _parse_turns(dialogue[indexes.start : indexes.stop])
        for indexes in {first_range, previous_range, last_range}
    }
    first, last = turns[first_range], turns[last_range]
    prompt.first_turn, prompt.last_turn = first.text, last.text
    prompt.previous_turn = turns[previous_range].text
    prompt.follows_tool = last.has_tool_result
    attachments = last.attachments if first is last else last.attachments + first.attachments
    prompt.attachments = attachments[:MAX_ATTACHMENTS]
    prompt.prefill = _parse_turns(dialogue[last_range.stop :]).text
    prompt.history_digest = _compute_digest(dialogue[: last_range.start])


def _find_last_turn(dialogue: list[Message], end: int) -> range:
    """Return the indexes of the last user message, or consecutive tool results, before `end`."""
    while end and dialogue[end - 1].role not in _INPUT_ROLES:
        end -= 1
    start = end
    while start and dialogue[start - 1].role in _TOOL_ROLES:
        start -= 1
    return range(start if start < end else max(end - 1, 0), end)


def _parse_turns(messages: list[Message]) -> Turn:
    if not messages:
        return Turn()
    turns = [message.parse_turn() for message in messages]
    return Turn(
        "\n".join([turn.text for turn in turns if turn.text]),
        [attachment for turn in turns for attachment in turn.attachments],
        messages[-1].role in _TOOL_ROLES or turns[-1].has_tool_result,
    )


def _compute_digest(messages: list[Message]) -> int:
    if not messages:
        return 0
    digest = xxh3_64()
    for message in messages:
        digest.update((message.role or "").encode())
        for payload in message.get_payloads():
            if payload:
                digest.update(payload)
    return digest.intdigest()
