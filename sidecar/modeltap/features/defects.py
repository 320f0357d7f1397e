"""Flags for the defects that serving faults cause in a response."""

from collections.abc import Iterator
from enum import Enum

import msgspec

from modeltap.features import text_defects
from modeltap.features.tokens import join_ends
from modeltap.features.tool_schemas import parse_offered_tools, violates_schema
from modeltap.records import Answer, Call, Prompt, Shape
from modeltap.records.call import EMBEDDINGS
from modeltap.util.json_depth import check_json_depth

MAX_SCANNED_CHARS = 8_000  # from each end of the text
MAX_TOOL_CALLS, MAX_ARGUMENT_CHARS = 8, 100_000
# A response with no text and more output tokens than this holds an image, audio or other content.
MAX_EMPTY_TOKENS = 50
MAX_SHORT_LOOP_PERIOD = 64  # characters: about 16 tokens


class Defect(Enum):
    """Both `bit` and `signal_name` are stored."""

    FOREIGN_SCRIPT = 0, "answers with a stray foreign script"
    TEMPLATE_TOKENS = 1, "answers with a chat template token"
    REPLACEMENT_CHARACTERS = 2, "answers with a replacement character"
    LOOPS = 3, "answers that loop"
    EMPTY_ANSWERS = 4, "empty answers"
    BROKEN_JSON = 5, "broken JSON answers"
    MALFORMED_ARGUMENTS = 6, "tool calls whose arguments are not JSON"
    INVALID_ARGUMENTS = 7, "tool calls that violate their schema"
    UNKNOWN_TOOLS = 8, "calls to a tool that was not offered"
    REPEATED_TOOL_CALLS = 9, "tool calls that repeat the previous turn's"  # set by the detector
    # Models loop over whole sentences on hard tasks, which would mask a rise in this subset.
    SHORT_LOOPS = 10, "answers that loop on a few words"

    def __init__(self, bit_index: int, label: str) -> None:
        self.bit, self.label, self.signal_name = 1 << bit_index, label, self.name.lower()


type Checks = Iterator[tuple[Defect, bool]]  # each applicable defect, and whether it is present


def find_defects(call: Call, shape: Shape) -> tuple[int, int]:
    """Return two masks of `Defect.bit`: the defects that were checked for, and those present."""
    checked = present = 0
    if call.operation != EMBEDDINGS and not call.answer.refused:
        for defect, is_present in _run_checks(call.prompt, call.answer, shape):
            checked |= defect.bit
            present |= defect.bit * is_present
    return checked, present


def _run_checks(prompt: Prompt, answer: Answer, shape: Shape) -> Checks:
    text = "\n".join([answer.text, *[c.arguments for c in answer.tool_calls[:MAX_TOOL_CALLS]]])
    text = join_ends(text, MAX_SCANNED_CHARS, MAX_SCANNED_CHARS)
    if answer.truncated:  # the token limit can split a character
        text = text.rstrip(text_defects.REPLACEMENT_CHARACTER)
    if text:
        yield Defect.FOREIGN_SCRIPT, text_defects.has_foreign_script(text, prompt)
        yield Defect.TEMPLATE_TOKENS, text_defects.has_template_token(text, prompt)
        yield Defect.REPLACEMENT_CHARACTERS, text_defects.has_replacement_character(text, prompt)
        loop_period = text_defects.find_loop_period(text, prompt)
        yield Defect.LOOPS, loop_period > 0
        yield Defect.SHORT_LOOPS, 0 < loop_period <= MAX_SHORT_LOOP_PERIOD
    if answer.truncated:
        return
    if not prompt.prefill:  # a continuation may be empty, and is no JSON document by itself
        is_empty = _is_empty(answer)
        yield Defect.EMPTY_ANSWERS, is_empty
        if shape.json_expected and not is_empty:
            # Without a JSON mode, errors of quoting and escaping depend on the task.
            is_broken = not shape.json_valid and (prompt.wants_json or _is_unclosed(answer.text))
            yield Defect.BROKEN_JSON, is_broken
    if answer.tool_calls:
        yield from _check_tool_calls(prompt, answer)


def _is_empty(answer: Answer) -> bool:
    if answer.tool_calls or (answer.text and not answer.text.isspace()):
        return False
    return (answer.usage.output or 0) - (answer.usage.reasoning or 0) <= MAX_EMPTY_TOKENS


def _is_unclosed(text: str) -> bool:
    has_open_bracket = text.count("{") + text.count("[") > text.count("}") + text.count("]")
    return has_open_bracket and not text.rstrip("` \n").endswith(("}", "]"))


def _check_tool_calls(prompt: Prompt, answer: Answer) -> Checks:
    offered = parse_offered_tools(prompt.tools)
    for call in answer.tool_calls[:MAX_TOOL_CALLS]:
        if offered.is_complete:
            yield Defect.UNKNOWN_TOOLS, call.name not in offered.schemas
        schema = offered.schemas.get(call.name)
        # A tool without a schema may take free text. Logs often omit the definitions.
        expects_json = schema is not None or (not offered.schemas and call.arguments[:2] == '{"')
        if not expects_json or len(call.arguments) > MAX_ARGUMENT_CHARS:
            continue
        try:
            arguments = msgspec.json.decode(check_json_depth(call.arguments or "{}"))
        except ValueError, RecursionError:
            yield Defect.MALFORMED_ARGUMENTS, True
        else:
            yield Defect.MALFORMED_ARGUMENTS, False
            if schema is not None:
                yield Defect.INVALID_ARGUMENTS, violates_schema(arguments, schema)
