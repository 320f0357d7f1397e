"""Answers that are only tool calls or JSON."""

import json

import pytest

from modeltap.records import Answer, ToolCall
from tests.support.application import Application
from tests.support.traffic import generate_prose

TOOLS = b'[{"name": "search"}, {"name": "escalate"}]'


def build_tool_model(*tools, key="query"):
    def model(random, question):
        arguments = json.dumps({key: generate_prose(random, question.topic, 1)})
        return Answer(tool_calls=[ToolCall(random.choice(tools), arguments)])

    return model


def build_json_model(document):
    return lambda random, question: json.dumps(document(generate_prose(random, question.topic, 2)))


def test_a_change_of_argument_keys_says_so():
    app = Application(tools=TOOLS).run(200, build_tool_model("search"))
    assert app.run(60, build_tool_model("search", key="terms")).transitions == ["provider"]
    assert "keys" in app.finding.change.what


@pytest.mark.parametrize(
    "document",
    [lambda text: {"label": text, "score": 1}, lambda text: {"reply": [text], "score": 1}],
)
def test_a_change_in_the_structure_of_json_says_so(document):
    app = Application(wants_json=True).run(
        200, build_json_model(lambda text: {"reply": text, "score": 1})
    )
    assert app.run(60, build_json_model(document)).transitions == ["provider"]
    assert "keys" in app.finding.change.what


def test_json_that_stops_parsing_says_so():
    model = build_json_model(lambda text: {"reply": text})
    app = Application(wants_json=True).run(200, model)
    assert app.run(
        60, lambda *prompt_fields: f"```json\n{model(*prompt_fields)}\n```"
    ).transitions == ["provider"]
    assert "valid JSON where JSON is expected went from 100% to " in app.finding.change.what
