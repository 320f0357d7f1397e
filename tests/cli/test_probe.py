"""`modeltap probe`, against a mock API."""

import json
import random

import pytest

from modeltap.cli import modeltap
from modeltap.evals.probe import discovery
from modeltap.evals.probe.prompts import CANDIDATE_PROMPTS
from modeltap.evals.records import Header
from modeltap.extensions.canary.evidence.probes import build_probe_sections
from modeltap.records.errors import InputError
from tests.support.llm import MockAnswer, MockError, MockLlm
from tests.support.probes import build_logprob_model, get_hashed_token


@pytest.fixture
def llm(monkeypatch):
    monkeypatch.setattr(discovery, "CANDIDATE_PROMPTS", CANDIDATE_PROMPTS[:64])
    with MockLlm(get_hashed_token) as server:
        yield server


@pytest.fixture
def run_probe(llm, tmp_path, capsys):
    def run_command(*flags, api="openai"):
        argv = ["probe", "--api", api, "--endpoint", llm.get_endpoint(api), "--model", "alias"]
        argv += ["--archive", str(tmp_path / "probes.db"), "--per-minute", "1e9", "--json", *flags]
        exit_code = modeltap.main(argv, standalone_mode=False)
        return json.loads(capsys.readouterr().out) | {"exit_code": exit_code}

    return run_command


def test_logprob_shift_is_reported_until_it_is_reverted_or_accepted(llm, run_probe, tmp_path):
    def list_exit_codes(offset, count):
        llm.answer = build_logprob_model(offset)
        return [run_probe()["exit_code"] for _ in range(count)]

    assert list_exit_codes(0, 3) == [3, 3, 0]
    assert list_exit_codes(0.2, 7) == [3, 1, 1, 1, 1, 1, 1]
    assert list_exit_codes(0, 3) == [1, 0, 0]
    assert list_exit_codes(0.2, 2) == [3, 1]
    assert run_probe("--accept")["verdict"] == "learning"
    assert list_exit_codes(0.2, 2) == [3, 0]
    assert run_probe("--prices", "1000", "2000")["spent"] == {
        "calls": 20,
        "tokens": 220,
        "money": pytest.approx(0.24),
    }
    header = Header(id="run", endpoint=llm.get_endpoint(), model="alias")
    (section,) = build_probe_sections(tmp_path / "probes.db", header)
    assert [row[1] for row in section.rows[2:5]] == ["stable", "suspected", "changed"]


@pytest.mark.parametrize(
    ("answer", "signal"),
    [
        (lambda request: get_hashed_token(request, "new"), "first_token"),
        (lambda request: MockAnswer(get_hashed_token(request), usage=(14, 5)), "input_tokens"),
    ],
)
def test_deterministic_endpoint_is_sampled_more_on_suspicion(llm, run_probe, answer, signal):
    *_, stable = [run_probe(api="anthropic") for _ in range(3)]
    llm.answer = answer
    suspected, changed = run_probe(api="anthropic"), run_probe(api="anthropic")
    assert (stable["exit_code"], stable["spent"]["calls"]) == (0, 60)
    assert (suspected["verdict"], suspected["spent"]["calls"]) == ("suspected", 120)
    assert (changed["exit_code"], changed["signal"]) == (1, signal)


def test_later_rounds_use_the_unstable_prompts(llm, run_probe):
    rng, unstable = random.Random(0), CANDIDATE_PROMPTS[:64:2]
    llm.answer = lambda request: str(rng.random()) if request.prompt in unstable else "a"
    run_probe()
    llm.requests.clear()
    run_probe()
    assert len(llm.requests) == 60
    assert {request.prompt for request in llm.requests} < set(unstable)


def test_rejected_parameters_and_hidden_tokens_are_negotiated(llm, run_probe):
    def build_reply(request):
        if "max_tokens" in request.body:
            return MockError(400, "Use 'max_completion_tokens' instead.")
        if name := next((n for n in ("temperature", "logprobs") if n in request.body), None):
            return MockError(400, f"Unsupported parameter: {name}")
        if request.body["max_completion_tokens"] < 16:
            return MockError(400, "max_completion_tokens must be at least 16")
        if (effort := request.body.get("reasoning_effort")) == "none":
            return MockError(400, "Unsupported value of reasoning_effort")
        return get_hashed_token(request) if effort else ""

    llm.answer = build_reply
    assert run_probe()["verdict"] == "learning"
    parameters = {k: v for k, v in llm.requests[-1].body.items() if k not in {"model", "messages"}}
    assert parameters == {"max_completion_tokens": 16, "reasoning_effort": "minimal"}


@pytest.mark.parametrize(
    ("answer", "verdict", "expected"),
    [
        ("", "unsupported", "no visible text"),
        (MockAnswer("Yes", usage=(10, 900)), "unsupported", "bills 900 output tokens"),
        (MockError(400, "not a chat model"), "unsupported", "not a chat model"),
        (MockError(404, "no such model"), "unsupported", "404: no such model"),
        (MockError(401, "wrong key"), "incomplete", "unauthorized"),
    ],
)
def test_unusable_model_is_explained_after_few_calls(llm, run_probe, answer, verdict, expected):
    llm.answer = answer
    result = run_probe()
    assert (result["exit_code"], result["verdict"]) == (3, verdict)
    assert expected in result["summary"]
    assert len(llm.requests) <= 5


def test_constant_first_token_is_not_called_stable(llm, run_probe):
    llm.answer = "Sure"
    assert [run_probe()["verdict"] for _ in range(3)][-1] == "inconclusive"


def test_call_cap_ends_the_round(llm, run_probe):
    assert run_probe("--max-calls", "10")["verdict"] == "incomplete"
    assert len(llm.requests) == 10


def test_key_is_sent_only_if_it_is_named(llm, run_probe, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    run_probe("--max-calls", "1")
    run_probe("--max-calls", "1", "--key-env", "OPENAI_API_KEY")
    assert [r.headers.get("authorization") for r in llm.requests] == [None, "Bearer secret"]
    with pytest.raises(InputError, match="not a key"):
        run_probe("--key-env", "sk-secret")
