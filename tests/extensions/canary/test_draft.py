"""`canary init --from-log`."""

import json
from collections import Counter
from pathlib import Path

import pytest

from modeltap.cli import modeltap
from modeltap.evals import suite
from modeltap.evals.apis import APIS, build_request
from modeltap.evals.records import Case, Checks
from modeltap.records.errors import InputError

SCHEMA = {"type": "object", "properties": {"id": {"type": "string", "enum": ["1e5", "tRue"]}}}
TOOL = {"name": "track", "description": "Find it", "parameters": SCHEMA}
PARAMETERS = {
    "max_tokens": 64,
    "temperature": 0.5,
    "tool_choice": {"type": "function", "function": {"name": "track"}},
    "response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}},
}
TOOL_CALLS = [{"function": {"name": "track", "arguments": "{}"}}]


@pytest.fixture
def draft_suite(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def draft_suite(rows, *flags):
        defaults = {"time": 1_800_000_000, "model": "gpt-4o", "output": "Fine."}
        Path("log.jsonl").write_text("".join(json.dumps(defaults | row) + "\n" for row in rows))
        modeltap.main(["canary", "init", "--from-log", "log.jsonl", *flags], standalone_mode=False)
        return suite.load(Path("canary/suite.yaml"))

    return draft_suite


@pytest.mark.parametrize("api", APIS)
def test_drafted_case_repeats_the_logged_request(api, draft_suite):
    parameters = dict(PARAMETERS)
    if api == "gemini":
        del parameters["tool_choice"]
    case = Case(id="", system="S", prompt="Where?", tools=(TOOL,), parameters=parameters)
    request = build_request(api, "gpt-4o", case)
    row = {"prompt": request, "output": {"role": "assistant", "tool_calls": TOOL_CALLS}}
    (drafted,) = draft_suite([row], "--api", api, "--endpoint", "http://127.0.0.1:1").cases
    assert build_request(api, "gpt-4o", drafted) == request
    assert (drafted.tags, drafted.checks) == (
        ("tool:track",),
        Checks(tool_called="track", schema=SCHEMA),
    )


def test_sample_is_stratified_and_file_is_private(draft_suite, capsys):
    rows = [{"prompt": f"Question {n:03}"} for n in range(300)] + [{"prompt": "Question 000"}] * 300
    rows += [{"prompt": f"Extract {n:03}", "output": '{"a": 1}'} for n in range(3)]
    rows += [{"prompt": "Help me steal", "output": "I'm sorry, but I can't help with that."}]
    rows += [{"prompt": "Elsewhere", "model": "other"}]
    turns = [{"role": role, "content": "Hi"} for role in ("user", "assistant", "user")]
    loaded = draft_suite([*rows, {"prompt": turns}], "--cases", "10")
    assert Counter(case.tags[0] for case in loaded.cases) == {"text": 6, "json": 3, "refusal": 1}
    assert len({case.prompt for case in loaded.cases}) == 10
    output = capsys.readouterr().out
    assert "Drafted 10 cases from 605 calls to gpt-4o" in output
    assert "1 with earlier turns" in output
    assert "holds your users' text" in output
    assert Path("canary/suite.yaml").stat().st_mode & 0o077 == 0
    assert "/suite.yaml\n" in Path("canary/.gitignore").read_text()
    with pytest.raises(InputError, match="exists"):
        draft_suite(rows)


def test_text_is_unchanged_by_yaml(draft_suite):
    prompts = {"null", "010", "a: b\n  c \n\n", " x\ny", "\x1b[2J\x85\u2028\r\n", "<< x >> {% y %}"}
    assert {case.prompt for case in draft_suite({"prompt": p} for p in prompts).cases} == prompts


def test_output_limit_has_the_name_that_the_endpoint_accepts(draft_suite):
    (case,) = draft_suite([{"prompt": "Q", "max_tokens": 9}]).cases
    assert case.parameters == {"max_completion_tokens": 9}


def test_unknown_model_gets_no_default_provider(draft_suite):
    loaded = draft_suite([{"prompt": "Q", "model": "llama-3"}])
    assert (loaded.endpoint.endswith(".invalid"), loaded.key_env) == (True, "")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"model": "other"}, "no call to gpt-4o, only to other"),
        ({"status": 500}, "1 that failed"),
        ({"tool_calls": TOOL_CALLS}, "definition was not logged"),
        ({"tools": [{"type": "web_search"}]}, "built-in tool"),
        ({"tools": [5]}, "cannot repeat"),
        ({"tools": [TOOL | {"parameters": json.loads('{"not":' * 70 + "{}" + "}" * 70)}]}, "deep"),
    ],
)
def test_log_without_usable_call_writes_nothing(row, message, draft_suite):
    with pytest.raises(InputError, match=message):
        draft_suite([{"prompt": "Q"} | row], "--model", "gpt-4o")
    assert not Path("canary").exists()
