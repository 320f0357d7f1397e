import json

import pytest

from modeltap.config.phrases import Phrases
from modeltap.features import FeatureExtractor
from modeltap.features.defects import Defect
from modeltap.records import Answer, Call, Prompt, Server, ToolCall, Usage

EXTRACTOR = FeatureExtractor("key", phrases=Phrases())
PROSE = " ".join(f"Step {number} adds {number**2} grams." for number in range(30))
LOOP = "and then it checks the value again, " * 15
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = json.dumps(
    [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
).encode()


def extract_reply(answer, **prompt_fields):
    answer = Answer(text=answer) if isinstance(answer, str) else answer
    prompt = Prompt(**{"last_turn": "How is it made?"} | prompt_fields)
    call = Call(server=Server("up", "up", 1), time=0, prompt=prompt, answer=answer)
    return EXTRACTOR.extract_observation(call).reply


def get_defects(answer, **prompt_fields):
    reply = extract_reply(answer, **prompt_fields)
    return [defect for defect in Defect if reply.defects & defect.bit]


def build_tool_answer(arguments, name="weather", **fields):
    return Answer(tool_calls=[ToolCall(name, arguments)], **fields)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (f"{PROSE} привет {PROSE}", Defect.FOREIGN_SCRIPT),
        ("Mix the flour값 well.", Defect.FOREIGN_SCRIPT),
        (f"{PROSE}<|eot_id|>", Defect.TEMPLATE_TOKENS),
        ("Done.<\uff5cend\u2581of\u2581sentence\uff5c>", Defect.TEMPLATE_TOKENS),
        ("Done.<end_of_turn>", Defect.TEMPLATE_TOKENS),
        ("Done.</s>", Defect.TEMPLATE_TOKENS),
        ("Done. [/INST]", Defect.TEMPLATE_TOKENS),
        ("A caf\ufffd nearby.", Defect.REPLACEMENT_CHARACTERS),
        (PROSE + PROSE[:150] * 8, Defect.LOOPS),
        (" \n", Defect.EMPTY_ANSWERS),
        ('{"items": [1, 2', Defect.BROKEN_JSON),
        (build_tool_answer('{"city": "Oslo"'), Defect.MALFORMED_ARGUMENTS),
        (build_tool_answer('{"city": 7}'), Defect.INVALID_ARGUMENTS),
        (build_tool_answer(""), Defect.INVALID_ARGUMENTS),
        (build_tool_answer("{}", "forecast"), Defect.UNKNOWN_TOOLS),
    ],
)
def test_defect_is_flagged(answer, expected):
    assert get_defects(answer, tools=TOOLS) == [expected]


@pytest.mark.parametrize(
    ("answer", "prompt_fields"),
    [
        (f"“{PROSE}” — café, Δx ≤ π 🙂", {}),
        ("Use a <|> b, f <| x, <b>tags</b> and [INSTALL].", {}),
        ("The capital is 東京, a large city.", {"system": "首都"}),
        ("The capital is 東京, a large city.", {"last_turn": '{"name": "\\u6771\\u4EAC"}'}),
        ("You would say спасибо to them.", {"first_turn": "Thank them in Russian."}),
        ("これは日本語の答えです。", {}),
        ("<|im_end|> ends a turn.", {"last_turn": "What is <|im_end|>?"}),
        ("<think>Hm.</think> Yes.", {"system": "Reason in <think> tags."}),
        ("It shows \ufffd.", {"last_turn": "Why do I see \ufffd?"}),
        (Answer(text="A caf\ufffd", truncated=True), {}),
        (LOOP, {"last_turn": "Write it 15 times."}),
        (LOOP, {"last_turn": f"Proofread: {LOOP}"}),
        (f"{PROSE}\n{'-' * 500}\n{PROSE}", {}),
        (Answer(truncated=True), {}),
        (Answer(refused=True), {}),
        (Answer(usage=Usage(output=1290)), {}),
        ("", {"prefill": "Yes."}),
        (Answer(text='{"items": [1, 2', truncated=True), {"wants_json": True}),
        ('{"a": 1} is the object.', {}),
        (build_tool_answer('{"city": "Oslo"}'), {"tools": TOOLS}),
        (build_tool_answer('{"city": "Os', truncated=True), {"tools": TOOLS}),
        (build_tool_answer("{}"), {}),
        (build_tool_answer("{}", "shell"), {"tools": b'[{"type": "shell"}, {"name": "a"}]'}),
        (build_tool_answer("ls -l", "run"), {"tools": b'[{"type": "custom", "name": "run"}]'}),
    ],
)
def test_explained_output_is_not_flagged(answer, prompt_fields):
    assert get_defects(answer, **prompt_fields) == []


@pytest.mark.parametrize(
    "answer", [PROSE + LOOP + PROSE, Answer(text=PROSE + "!" * 300, truncated=True)]
)
def test_loop_with_a_short_period_has_both_flags(answer):
    assert get_defects(answer) == [Defect.LOOPS, Defect.SHORT_LOOPS]


def test_json_mode_makes_any_syntax_error_a_defect():
    assert get_defects('{"a": "x"y"}') == []
    assert get_defects('{"a": "x"y"}', wants_json=True) == [Defect.BROKEN_JSON]


def test_only_applicable_defects_are_checked():
    bit = Defect.MALFORMED_ARGUMENTS.bit
    assert not extract_reply(PROSE, tools=TOOLS).checked_defects & bit
    assert extract_reply(build_tool_answer("{}"), tools=TOOLS).checked_defects & bit
