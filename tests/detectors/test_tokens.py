"""The simulated tokenizer splits at word boundaries and within long words."""

import re
from random import Random

import pytest
from msgspec import msgpack, structs

from modeltap.config.phrases import Phrases
from modeltap.detectors.tokens import InputTokens, OutputTokens, ReasoningTokens
from modeltap.detectors.tokens.cusum import MAX_REFERENCE_ROWS
from modeltap.features import FeatureExtractor
from modeltap.records import Answer, Call, Prompt, Server, Usage
from tests.support.observations import START, MonitorHarness, collect_verdicts

EXTRACTOR = FeatureExtractor("a key for tests", phrases=Phrases())
ENGLISH = "the order was shipped on Monday, and 12 replacement parts will follow it shortly."
FINNISH = "tilaus toimitettiin maanantaina ja varaosat seuraavat pian jälkeenpäin"
SYSTEM = "You answer questions about orders."


def count_tokens(text, token_chars):
    return len(re.findall(rf"\w{{1,{token_chars}}}|\S", text))


def generate_calls(
    count, *, words=ENGLISH, token_chars=7, extra_input=0, reasoning=900, unread="", **fields
):
    """`fields` are those of `Prompt`."""
    random = Random(repr((count, token_chars, extra_input, reasoning, fields)))
    for _ in range(count):
        question, text = (
            " ".join(random.choices(words.split(), k=random.randint(n, 3 * n))) for n in (8, 30)
        )
        prompt = Prompt(**{"system": SYSTEM, "last_turn": question, "turns": 1} | fields)
        reasoning_tokens = round(reasoning * random.lognormvariate(0, 0.6))
        usage = Usage(
            input=count_tokens(f"{prompt.system} {question}", token_chars) + 7 + extra_input,
            output=count_tokens(text, token_chars) + reasoning_tokens,
            reasoning=reasoning_tokens,
        )
        answer = Answer(text=text, usage=usage)
        yield Call(server=Server("a", "a", 1), time=0, prompt=prompt, answer=answer, unread=unread)


def extract_observations(*phases):
    observations = EXTRACTOR.extract_observations([call for phase in phases for call in phase])
    return [
        structs.replace(observation, time=START + 100 * index)
        for index, observation in enumerate(observations)
    ]


def detect_changes(detector_type, *phases):
    observations = extract_observations(generate_calls(100), *phases)
    return [verdict for _, verdict in collect_verdicts(detector_type(), observations)]


def test_a_hidden_prompt_is_measured_and_its_removal_closes_the_finding():
    change, outcome = detect_changes(
        InputTokens, generate_calls(40, extra_input=30), generate_calls(30)
    )
    assert re.match(r"input tokens per call are (29|30|31) more than the request's", change.what)
    assert (change.cause, outcome) == ("provider", "returned")
    assert change.began == pytest.approx(START + 100 * 100, abs=500)


def test_another_tokenizer_shows_in_the_output():
    [change] = detect_changes(OutputTokens, generate_calls(50, token_chars=5))
    assert "more than the answer's text explains" in change.what


def test_a_hidden_prompt_is_found_amid_frequent_edits():
    phases = [
        generate_calls(10, system=f"{SYSTEM} Escalate to tier {'I' * tier}.", extra_input=extra)
        for tier, extra in enumerate([0] * 4 + [30] * 3)
    ]
    [change] = detect_changes(InputTokens, *phases)
    assert change.began == pytest.approx(START + 100 * 140, abs=500)


@pytest.mark.parametrize("detector_type", [InputTokens, OutputTokens])
@pytest.mark.parametrize(
    "options",
    [
        {"words": FINNISH, "token_chars": 3},
        {"system": SYSTEM + " Vastaa kohteliaasti." * 40},
        {"tools": b'[{"name": "track"}]', "extra_input": 300},
        {"history_digest": 1, "extra_input": 300},
        {"extra_input": 3},
    ],
    ids=["language", "edit", "tools", "examples", "negligible"],
)
def test_a_shift_that_the_request_explains_is_quiet(detector_type, options):
    assert detect_changes(detector_type, generate_calls(80, **options)) == []


@pytest.mark.parametrize("detector_type", [InputTokens, OutputTokens])
def test_a_steady_mix_of_tokenizers_is_quiet(detector_type):
    calls = [*generate_calls(150), *generate_calls(150, token_chars=5, extra_input=20)]
    Random(0).shuffle(calls)
    assert collect_verdicts(detector_type(), extract_observations(calls)) == []


def test_a_gateway_fallback_is_quiet():
    calls = generate_calls(60, token_chars=4, extra_input=50)
    assert not detect_changes(InputTokens, (structs.replace(c, fell_back=True) for c in calls))


def test_a_requested_cut_in_reasoning_is_the_applications():
    calls = generate_calls(60, reasoning=200, parameters={"reasoning.level": "low"})
    change, outcome = detect_changes(ReasoningTokens, calls)
    assert (change.cause, outcome) == ("app", "learned")


def test_a_few_conversations_are_not_many_samples():
    observations = extract_observations(generate_calls(100), generate_calls(64, reasoning=100))
    assert collect_verdicts(ReasoningTokens(), observations)
    observations[100:] = [
        structs.replace(observation, conversation=1 + index // 8)
        for index, observation in enumerate(observations[100:])
    ]
    assert not collect_verdicts(ReasoningTokens(), observations)


@pytest.mark.parametrize("unread", ["", "no_content"])
def test_a_cut_in_reasoning_pages_once_and_can_be_accepted(unread):
    harness = MonitorHarness()
    observations = extract_observations(
        generate_calls(150, unread=unread), generate_calls(120, reasoning=250, unread=unread)
    )
    for observation in observations[:210]:
        harness.monitor.process_observation(observation)
    [finding] = harness.events
    assert (finding.kind, finding.pages) == ("tokens", True)
    harness.accept_latest_finding()
    for observation in observations[210:]:
        harness.monitor.process_observation(observation)
    assert [event.outcome for event in harness.events] == [None, "accepted"]


def test_state_is_bounded_and_can_be_stored():
    detector = OutputTokens()
    collect_verdicts(detector, extract_observations(generate_calls(2 * MAX_REFERENCE_ROWS)))
    stored = msgpack.encode(detector)
    assert len(stored) < 100_000
    assert msgpack.decode(stored, type=OutputTokens) == detector
