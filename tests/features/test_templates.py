from typing import get_args

import msgspec
import pytest

from modeltap.features.templates import TEMPLATES
from modeltap.records import Answer, Call, Prompt, Request
from tests.support.application import EXTRACTOR, SERVER

TEMPLATE = " ".join(f"Rule {number} applies to every answer." for number in range(400))


def extract_request(last_turn, **prompt_fields):
    prompt = Prompt(last_turn=last_turn, **prompt_fields)
    call = Call(server=SERVER, time=0, prompt=prompt, answer=Answer(text="Yes."))
    return EXTRACTOR.extract_observation(call).request


@pytest.mark.parametrize("char_count", [600, len(TEMPLATE)])
def test_current_date_changes_no_sketch_that_shows_an_edit(char_count):
    first, second = (
        extract_request(f"It is {date}. {TEMPLATE[:char_count]}")
        for date in ("Friday, April 30, 2027, 11:59 PM", "Saturday, May 1, 2027, 12:00 AM")
    )
    assert first.question != second.question
    assert first.undated_question == second.undated_question != b""
    assert first.templates == second.templates != b""


def test_edit_of_any_sentence_changes_the_sketch():
    original = extract_request(TEMPLATE).templates
    for number in range(0, 400, 7):
        edited = TEMPLATE.replace(f"Rule {number} applies", f"Rule {number} applied")
        assert extract_request(edited).templates != original


@pytest.mark.parametrize("prompt_fields", [{}, {"follows_tool": True}])
def test_short_message_and_tool_result_have_no_sketch(prompt_fields):
    request = extract_request(TEMPLATE if prompt_fields else "Why?", **prompt_fields)
    assert (request.templates, request.undated_question) == (b"", b"")


def test_hub_accepts_a_full_record_and_no_more():
    (field,) = [field for field in msgspec.structs.fields(Request) if field.name == "templates"]
    assert get_args(field.type)[1].max_length == TEMPLATES.itemsize
