import pytest

from modeltap.evals import checks, suite
from modeltap.evals.records import Case, Checks
from modeltap.records import Answer, Shape, ToolCall
from modeltap.records.errors import InputError

HEADER = "api: openai\nmodel: alias\n"
ONE_CASE = "cases:\n  - id: a\n    prompt: Hi\n"


@pytest.fixture
def load_suite(tmp_path):
    def load_suite(text):
        (tmp_path / "s.yaml").write_text(text)
        return suite.load(tmp_path / "s.yaml")

    return load_suite


def test_scalars_stay_strings_except_in_parameters(load_suite):
    loaded = load_suite(
        """
        api: OpenAI
        model: 4.10
        system: no
        parameters: {temperature: 0.5, seed: 7, stop: [no, "3"], logprobs: true, max_tokens: 9}
        cases:
          - &first {id: 010, prompt: "\\ud83d\\ude00", tags: x, checks: {contains: 1.50}}
          - <<: *first
            id: b
            prompt:
            messages: [{role: user, content: 42}]
            parameters: {seed: null, max_completion_tokens: 5}
        """
    )
    first, second = loaded.cases
    assert (loaded.model, first.id, first.system, first.prompt) == ("4.10", "010", "no", "😀")
    assert first.checks.contains == second.checks.contains == ("1.50",)
    shared = {"temperature": 0.5, "stop": ["no", "3"], "logprobs": True}
    assert first.parameters == shared | {"seed": 7, "max_tokens": 9}
    assert second.parameters == shared | {"max_completion_tokens": 5}
    assert second.messages == ({"role": "user", "content": "42"},)


def test_provider_key_defaults_only_for_provider_endpoint(load_suite):
    assert load_suite(HEADER + ONE_CASE).key_env == "OPENAI_API_KEY"
    assert load_suite(HEADER + ONE_CASE).parameters == {"max_completion_tokens": 2048}
    other = load_suite(HEADER + "endpoint: http://127.0.0.1:1/v1/chat/completions/\n" + ONE_CASE)
    assert (other.key_env, other.endpoint) == ("", "http://127.0.0.1:1/v1")


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)
)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "line 1: a suite needs"),
        ("api: openai\n" + ONE_CASE, "line 1: `model` is missing"),
        ("model: m\napi: cohere\n" + ONE_CASE, "line 2: bad `api`"),
        (HEADER + "version: one\n" + ONE_CASE, "line 3: .* version 1"),
        (HEADER + "endpoint:\n" + ONE_CASE, "line 3: `endpoint` is empty"),
        (HEADER + "key_env: sk-secret1\n" + ONE_CASE, "line 3: `key_env` is the name"),
        (HEADER + "limits: {money: 1}\n" + ONE_CASE, "line 3: .* needs the suite's `prices`"),
        (HEADER + "limits:\n  token: 1\n" + ONE_CASE, "line 4: .* did you mean 'tokens'"),
        (HEADER + "parameters: {max_tokens: many}\n" + ONE_CASE, "line 3: `max_tokens` must be"),
        (HEADER + "cases: []", "line 3: `cases` must be"),
        (HEADER + ONE_CASE + "  - {id: a, prompt: x}", "line 6: another case has the ID 'a'"),
        (HEADER + ONE_CASE + "  - id: b", "line 6: .* needs a `prompt` or `messages`"),
        (HEADER + ONE_CASE + "    prompt: again", "line 6: prompt is set twice"),
        (HEADER + ONE_CASE + "    checks:\n      contain: x", "line 7: .* did you mean 'contains'"),
        (HEADER + ONE_CASE + "    checks: {pattern: (}", "line 6: bad `pattern`"),
        (HEADER + ONE_CASE + "    checks: {tool_called: f}", "line 6: .* no tool named 'f'"),
        (HEADER + ONE_CASE + "    checks: {schema: {type: text}}", "line 6: bad `schema`"),
        (HEADER + ONE_CASE + "    checks: {schema: {items: {$ref: x.json}}}", "nothing is fetched"),
        (HEADER + "system: &loop [*loop]", "more than 64 levels"),
        (ALIAS_BOMB, "more than 2,000,000 values"),
    ],
    ids=lambda value: value[-25:],
)
def test_errors_include_line_number(load_suite, text, error):
    with pytest.raises(InputError, match=f"s.yaml, .*{error}") as caught:
        load_suite(text)
    assert "secret" not in str(caught.value)


NUMBER = {"$defs": {"n": {"type": "integer"}}, "properties": {"n": {"$ref": "#/$defs/n"}}}


@pytest.mark.parametrize(
    ("check_fields", "good", "bad", "failure"),
    [
        ({"contains": ("it's  ok",)}, "It’s\nOK", "fine", 'lacks "it\'s  ok"'),
        ({"pattern": "^4$"}, " 4\n\n", "42", "does not match ^4$"),
        ({"schema": {}}, "1", "```json\n1\n```", "is not JSON: it has a code fence"),
        ({"schema": NUMBER}, '{"n": 1}', '{"n": "1"}', "breaks the schema at $.n"),
    ],
)
def test_checks_of_text(check_fields, good, bad, failure):
    case = Case(id="a", checks=Checks(**check_fields))
    assert checks.run_checks(case, Answer(text=good), Shape()) == []
    assert checks.run_checks(case, Answer(text=bad), Shape())[0].startswith(failure)


def test_checks_of_tools_and_refusals():
    case = Case(id="a", checks=Checks(tool_called="f", contains=("B-7",), refusal=False))
    called = Answer(tool_calls=[ToolCall("g", "{}"), ToolCall("f", '{"id": "B-7"}')])
    assert checks.run_checks(case, called, Shape()) == []
    refused = checks.run_checks(case, Answer(text="B-7"), Shape(refusal=True))
    assert refused == ["refused", "did not call f"]
