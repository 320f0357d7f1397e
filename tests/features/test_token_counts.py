import json

import pytest
from msgspec import ValidationError, msgpack, structs

from modeltap.config.phrases import Phrases
from modeltap.features import FeatureExtractor
from modeltap.features.token_counts import TYPICAL_TOKENS, count_classes
from modeltap.records import Call, Server
from modeltap.records.token_counts import TokenCounts
from tests.support.calls import parse_documents

EXTRACTOR = FeatureExtractor("a key for tests", phrases=Phrases())
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def extract_counts(content="Où est ma commande ?", *, dump_options=None, usage=None, **fields):
    request = {"model": "m", "messages": [{"role": "user", "content": content}]} | fields
    response = {
        "choices": [{"message": {"content": "En route."}}],
        "usage": {"prompt_tokens": 14, "completion_tokens": 103} | (usage or {}),
    }
    prompt, answer = parse_documents(
        json.dumps(request, **dump_options or {}).encode(), json.dumps(response).encode()
    )
    call = Call(server=Server("a", "a", 1), time=0, prompt=prompt, answer=answer)
    return EXTRACTOR.extract_observation(call).token_counts


def test_every_byte_has_one_class():
    text = "Größe 12 — 日本語\n\n  ok"
    assert sum(count_classes(text)) == len(text.encode())


def test_a_long_text_is_estimated_from_a_sample():
    sentence = "Order 1234 was shipped on Monday.\n"
    expected = 10_000 * (count_classes(sentence) @ TYPICAL_TOKENS)
    assert count_classes(sentence * 10_000) @ TYPICAL_TOKENS == pytest.approx(expected, rel=0.02)


def test_json_escaping_and_whitespace_do_not_count():
    assert extract_counts(dump_options={"ensure_ascii": False, "indent": 2}) == extract_counts()


@pytest.mark.parametrize(
    "fields",
    [
        {"content": [{"type": "text", "text": "What is this?"}, IMAGE]},
        {"tools": [{"type": "web_search"}]},
        {"tools": [{"googleSearch": {}}]},
        {"plugins": [{"id": "web"}]},
    ],
)
def test_input_that_the_request_does_not_show_is_excluded(fields):
    assert extract_counts(**fields).input is None


def test_a_client_side_tool_is_overhead():
    tool = {"type": "function", "function": {"name": "track", "parameters": {"type": "object"}}}
    assert extract_counts(tools=[tool]).input.overhead != extract_counts().input.overhead


def test_reasoning_is_subtracted_and_unreported_reasoning_excludes_the_output():
    usage = {"completion_tokens_details": {"reasoning_tokens": 100}}
    assert extract_counts(reasoning_effort="high", usage=usage).output.tokens == 3
    assert extract_counts(reasoning_effort="high").output is None


def test_decoding_rejects_a_wrong_number_of_classes():
    counts = extract_counts()
    invalid = structs.replace(counts, input=structs.replace(counts.input, text=(1, 2)))
    with pytest.raises(ValidationError, match="length"):
        msgpack.decode(msgpack.encode(invalid), type=TokenCounts)
