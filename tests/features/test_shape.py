import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modeltap.config.phrases import Phrases
from modeltap.features.shape import MAX_SCANNED_CHARS, ShapeExtractor
from modeltap.records import Answer, Shape, ToolCall

EXTRACTOR = ShapeExtractor(Phrases())


def extract_shape(text="", *, wants_json=False, **fields):
    return EXTRACTOR.extract_shape(Answer(text=text, **fields), wants_json=wants_json)


def test_shape_of_formatted_answer():
    text = (
        "Sure! It might be the **fuse**. Sorry for the wait.\n\n"
        "## Checks\n1. Unplug it\n2. Wait 30 seconds\n\n"
        "```sh\n# perhaps\n- reset\n```\nPlease note the warranty.\n"
    )
    assert extract_shape(text, truncated=True, tool_calls=[ToolCall()]) == Shape(
        chars=len(text),
        sentences=7,
        hedges=1,
        disclaimers=1,
        apologies=1,
        figure=True,
        headings=1,
        list_items=2,
        bold=1,
        code_blocks=1,
        tool_calls=1,
        truncated=True,
    )


def test_blank_answer_has_only_length():
    assert extract_shape(" \n") == Shape(chars=2)


@pytest.mark.parametrize(
    ("text", "sentences"),
    [
        ("No stop", 1),
        ("One. Two?! Three... four", 4),
        ('He said "go." She went.', 2),
        ("It costs 3.50 at example.com today.", 1),
        ("Ask Dr. Lee or J. Smith, e.g. by post.", 1),
        ("1. Mix.\n2. Bake. Then cool.\n\n---\n", 3),
        ("Done. \r\nNext. 🎉", 2),
        ("雨です。傘は？「はい。」と言った！", 3),
        ("Да. Нет.", 2),
    ],
)
def test_sentences(text, sentences):
    assert extract_shape(text).sentences == sentences


@pytest.mark.parametrize(
    ("text", "figure"),
    [
        ("42", True),
        ("3.5 metres", True),
        ("- costs $5", True),
        ("約3割", True),
        ("1. Mix\n2) Bake\n  **3. Cool**\n### 4. Eat\nStep 5: Wash\n6、休む", False),
        ("H2O in an mp3", False),
    ],
)
def test_figures(text, figure):
    assert extract_shape(text).figure is figure


@pytest.mark.parametrize(
    ("text", "direct"),
    [
        ("Paris. Perhaps you know it.", True),
        ("Surely not.", True),
        ("```\nls\n```", True),
        ("**Great question!** Paris.", False),
        ("\nHere’s the plan.", False),
        ("It is probably Paris.", False),
        ("I apologise. Paris.", False),
        ("As an AI, I have no view.", False),
        ("I can't help with that.", False),
    ],
)
def test_direct_openings(text, direct):
    assert extract_shape(text).direct is direct


@pytest.mark.parametrize(
    ("text", "field", "count"),
    [
        ("# A\n### 1. B\n#tag", "headings", 2),
        ("- a\n  * b\n• c\n10. d\n-5 degrees\n* * *\n**bold**", "list_items", 4),
        ("**a** and **b c**, but 2 ** 3 ** 4", "bold", 2),
        ("```\na\n```\n~~~\nb\n~~~\n```py\ncut off", "code_blocks", 3),
        ("````md\n```\na\n```\n````", "code_blocks", 1),
        ("```inline``` code", "code_blocks", 0),
        ("| a | b |\r\n|:--|--:|\r\n| c | d |\n\n---\na | b\n--- | ---", "tables", 2),
        ("Due on 5 May.", "hedges", 0),
    ],
)
def test_counts(text, field, count):
    assert getattr(extract_shape(text), field) == count


@pytest.mark.parametrize(
    ("text", "wants_json", "expected", "valid"),
    [
        (' {"a": [1]}\n', False, True, True),
        ("[1, 2]", False, True, True),
        ('{"a": ', False, True, False),
        ("{'a': 1}", False, True, False),
        ('{"a": 1} Hope that helps!', False, True, False),
        ('```json\n{"a": 1}\n```', False, True, True),
        ('```json\n{"a": 1}\n```', True, True, False),
        ('```json\n{"a": 1, ...}\n```\nAdd your own keys.', False, False, False),
        ("[1] is the source", False, False, False),
        ("{name}, welcome", False, False, False),
        ("Paris", True, True, False),
        ("", True, True, False),
        pytest.param("[" * 100_000, True, True, False, id="deep"),
        pytest.param("[" * 1000 + "]" * 1000, True, True, True, id="at depth limit"),
        pytest.param("[" * 1001 + "]" * 1001, True, True, False, id="above depth limit"),
        pytest.param(str([1] * MAX_SCANNED_CHARS), False, True, True, id="long"),
    ],
)
def test_json(text, wants_json, expected, valid):
    shape = extract_shape(text, wants_json=wants_json)
    assert (shape.json_expected, shape.json_valid) == (expected, valid)


@pytest.mark.parametrize("fields", [{"tool_calls": [ToolCall()]}, {"refused": True}])
def test_json_is_not_expected_of_a_tool_call_or_a_providers_refusal(fields):
    assert not extract_shape(wants_json=True, **fields).json_expected


def test_custom_phrases_extend_built_in_phrases():
    extra = Phrases(
        hedges=("たぶん",), disclaimers=("T&Cs apply",), apologies=("Oops",), preambles=("Ahoy",)
    )
    extractor = ShapeExtractor(extra)
    shape = extractor.extract_shape(
        Answer(text="Maybe. たぶんね。oops, t&cs apply"), wants_json=False
    )
    assert (shape.hedges, shape.disclaimers, shape.apologies) == (2, 1, 1)
    assert not extractor.extract_shape(Answer(text="Ahoy! Paris."), wants_json=False).direct


def test_length_includes_unscanned_text():
    shape = extract_shape("x" * MAX_SCANNED_CHARS + " maybe")
    assert (shape.chars, shape.hedges) == (MAX_SCANNED_CHARS + 6, 0)


@pytest.mark.parametrize("unit", [*" \n.*`~|-#1['\"。", ". ", "\n ", "**a", "\n```", "i ", "not "])
def test_repetitive_text_does_not_backtrack(unit):
    started = time.process_time()
    extract_shape("I can't help.\n" + unit * MAX_SCANNED_CHARS + "x")
    assert time.process_time() - started < 0.05


FRAGMENTS = [
    "\n",
    " ",
    ". ",
    "```",
    "**",
    "# ",
    "1. ",
    "|-",
    "{",
    '"',
    "\ud83d",
    "İ",
    "。",
    "maybe",
]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3)).map("".join), st.booleans())
def test_any_text_has_a_consistent_shape(text, wants_json):
    shape = extract_shape(text, wants_json=wants_json)
    assert shape.chars == len(text)
    assert shape.json_expected or not shape.json_valid
    assert shape.sentences or not shape.hedges
