"""Each parser of outside JSON handles excessive nesting like other malformed input."""

import pytest

from modeltap.config.guard import Rule
from modeltap.dialects.renaming import replace_model
from modeltap.evals.client import _parse_error_message
from modeltap.evals.jsonl import read_run
from modeltap.extensions.board.observer.delivery import BoardError, _parse_response
from modeltap.extensions.board.report import RefusedError, verify_envelope
from modeltap.extensions.board.subscription import BoardSnapshot
from modeltap.extensions.guard.chains import ResponseChains
from modeltap.guard.checks.loops import _canonicalize_arguments
from modeltap.guard.checks.rules import _evaluate_local_rules
from modeltap.guard.judge import NoScoreError, _parse_scores
from modeltap.guard.outputs import convert_to_output
from modeltap.importers.cells import parse_json_cell
from modeltap.receivers.hub.logs import parse_request
from modeltap.receivers.hub.validation import RejectedError
from modeltap.records import Answer, ToolCall
from modeltap.records.errors import InputError
from modeltap.util.json_depth import MAX_JSON_DEPTH, JsonDepthError
from modeltap.util.json_schema import find_violation

DEEP_ARRAY = "[" * MAX_JSON_DEPTH + "]" * MAX_JSON_DEPTH


def build_deep_object(members='"a": 1'):
    """Return a valid JSON object that is one level above the limit."""
    return f'{{{members}, "extra": {DEEP_ARRAY}}}'


def test_request_is_not_pinned():
    body = build_deep_object('"model": "a"').encode()
    assert replace_model("/v1/messages", body, {"a": "a-1"}.get) is None


def test_log_cell_stays_text():
    assert parse_json_cell(build_deep_object()) == build_deep_object()


def test_answer_violates_any_schema():
    assert find_violation(build_deep_object(), {}) == "is not JSON"


def test_provider_error_is_quoted_unparsed():
    assert _parse_error_message(build_deep_object('"error": {"message": "a"}')).startswith("{")


def test_run_file_error_names_line_and_limit(tmp_path):
    path = tmp_path / "run.jsonl"
    path.write_text(build_deep_object('"id": 1, "prompt": "a", "output": "b"'))
    with pytest.raises(InputError, match=r"line 1: .* more than 1000 levels"):
        read_run(path)


def test_hub_rejects_otlp_request():
    with pytest.raises(RejectedError, match="malformed"):
        parse_request(build_deep_object().encode(), is_json=True)


def test_chained_request_is_not_rewritten():
    chains, members = ResponseChains(), '"previous_response_id": "r1", "input": "a"'
    chains.record_replacement("r1", {}, {"input": "a"}, "b")
    assert chains.rewrite_request({}, f"{{{members}}}".encode())
    assert chains.rewrite_request({}, build_deep_object(members).encode()) is None


def test_board_refuses_report():
    with pytest.raises(RefusedError, match="more than 1000 levels"):
        verify_envelope(build_deep_object('"version": 1').encode())


def test_board_responses_are_rejected():
    with pytest.raises(BoardError, match="not a receipt"):
        _parse_response(202, build_deep_object('"observer": "a"').encode())
    with pytest.raises(BoardError, match="not a valid status"):
        BoardSnapshot(build_deep_object('"version": 999').encode(), ())


def test_tool_arguments_are_compared_as_text():
    assert _canonicalize_arguments(ToolCall("f", build_deep_object())) == build_deep_object()


def test_judge_reply_has_no_score():
    with pytest.raises(NoScoreError):
        _parse_scores(build_deep_object('"score": 5'), ("score",))


def test_correction_is_not_converted():
    with pytest.raises(JsonDepthError):
        convert_to_output({"a": 1}, Answer(text=build_deep_object()))


def test_field_rule_applies_at_the_limit():
    rule = Rule(name="refund", field="amount", max=10)
    text = "[" * (MAX_JSON_DEPTH - 1) + '{"amount": 11}' + "]" * (MAX_JSON_DEPTH - 1)
    assert _evaluate_local_rules([rule], Answer(text=text)) == ([rule], [])
