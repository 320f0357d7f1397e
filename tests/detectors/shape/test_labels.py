"""Classifiers, whose label shares move with inputs that look alike."""

import json

import pytest

from modeltap.records import Answer, Call, Prompt, ToolCall
from tests.support.application import EXTRACTOR, SERVER, Application
from tests.support.traffic import PLAIN, generate_prose

SCHEMA = b'{"properties": {"label": {"enum": ["urgent", "routine"]}}}'
TOOLS = b'[{"name": "urgent"}, {"name": "routine"}]'


def format_with_reason(label, text, key="reason"):
    return json.dumps({"label": label, key: text})


FORMATS = {
    "text": lambda label, text: label,
    "json": lambda label, text: json.dumps({"label": label}),
    "json with a reason": format_with_reason,
    "tool": lambda label, text: Answer(tool_calls=[ToolCall(label, json.dumps({"text": text}))]),
}


def build_classifier(urgent_share, format_answer):
    def generate_answer(random, question):
        label = "urgent" if random.random() < urgent_share else "routine"
        return format_answer(label, generate_prose(random, question.topic, 2))

    return generate_answer


@pytest.mark.parametrize("format_answer", FORMATS.values(), ids=FORMATS)
def test_shift_in_known_labels_is_unclear(format_answer):
    app = Application(tools=TOOLS).run(200, build_classifier(0.9, format_answer))
    assert app.run(250, build_classifier(0.1, format_answer)).causes == {"unclear"}


@pytest.mark.parametrize(
    "template",
    [
        '```json\n{"label": "%s"}\n```',
        '{"result": {"label": "%s"}}',
        '{"label": ["%s"]}',
        '[{"label": "%s"}]',
        '{"a": 1, "b": 2, "c": 3, "d": 4, "label": "%s"}',
        "label: %s\nBecause of the deadline.",
        "Because of the deadline.\nlabel: %s",
    ],
)
def test_label_is_found_in_other_formats(template):
    def extract_label(label):
        answer = Answer(text=template % label)
        call = Call(server=SERVER, time=0, prompt=Prompt(tools=SCHEMA), answer=answer)
        return EXTRACTOR.extract_observation(call).reply.labels[0]

    first, second = extract_label("urgent"), extract_label("undeclared")
    assert (first.name, second.name) == ('label "urgent"', "")
    assert first.field == second.field
    assert first.value != second.value


@pytest.mark.parametrize(
    ("tools", "subject"), [(SCHEMA, 'label "urgent"'), (b"", "the most common label")]
)
def test_shares_are_reported_and_only_declared_labels_are_quoted(tools, subject):
    app = Application(tools=tools).run(200, build_classifier(0.9, FORMATS["json"]))
    change = app.run(60, build_classifier(0.1, FORMATS["json"])).finding.change
    assert change.what.startswith(f"answers with {subject} went from ")
    assert (change.moved[0].before, change.moved[0].after) == pytest.approx((0.9, 0.1), abs=0.12)


def test_tool_choice_is_named():
    app = Application(tools=TOOLS).run(200, build_classifier(0.9, FORMATS["tool"]))
    change = app.run(60, build_classifier(0.1, FORMATS["tool"])).finding.change
    assert "answers that call urgent went from " in change.what


def test_label_shift_with_another_change_pages():
    app = Application().run(200, build_classifier(0.8, format_with_reason))
    swapped = build_classifier(0.3, lambda *fields: format_with_reason(*fields, key="rationale"))
    assert app.run(80, swapped).transitions[-1] == "provider"


def build_multiclass_classifier(weights, format_answer):
    labels = [first + second for first in "abcdefghij" for second in "klmnopqrst"][: len(weights)]

    def generate_answer(random, question):
        (label,) = random.choices(labels, weights)
        return format_answer(label, generate_prose(random, question.topic, 2))

    return generate_answer


@pytest.mark.parametrize(
    ("label_count", "format_name"), [(20, "text"), (100, "json with a reason")]
)
def test_shift_among_many_labels_is_unclear_and_a_new_format_pages(label_count, format_name):
    weights, format_answer = [1 / rank for rank in range(1, label_count + 1)], FORMATS[format_name]
    app = Application().run(300, build_multiclass_classifier(weights, format_answer))
    app.run(120, build_multiclass_classifier(weights[::-1], format_answer))
    assert app.causes == {"unclear"}
    app.run(60, build_multiclass_classifier(weights[::-1], lambda label, _: f"It is {label}."))
    assert "provider" in app.causes


def test_growth_of_a_rare_label_is_no_partial_rollout():
    app = Application(seed=1).run(
        900, build_multiclass_classifier([5] * 19 + [0.4], format_with_reason)
    )
    app.run(200, build_multiclass_classifier([5] * 19 + [9], format_with_reason))
    assert "provider" not in app.causes


def test_unknown_label_pages():
    app = Application().run(200, build_classifier(0.5, FORMATS["text"]))
    assert app.run(60, lambda *_: "unsure").transitions == ["provider"]


def test_more_questions_that_no_offered_tool_fits_is_unclear():
    app = Application()
    for no_fit_share in [0.1] * 250 + [0.7] * 200:
        name = f"tool_{app.random.randrange(60)}"
        call = Answer(tool_calls=[ToolCall(name, '{"id": 1}')])
        model = PLAIN if app.random.random() < no_fit_share else lambda *_: call  # noqa: B023
        app.run(1, model, tools=json.dumps([{"name": name}]).encode())
    assert app.causes == {"unclear"}
