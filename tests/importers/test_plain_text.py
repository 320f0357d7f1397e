"""The fast paths for plain text give the same call as the dialect does."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modeltap.importers import answers, prompts
from tests.importers.records import RESPONSE
from tests.replay.logs import build_row, parse_record

TEXTS = st.sampled_from(["", " Hi? ", "<think>a</think> Café"])
PARTS = st.builds(
    lambda part_type, key, text: [{"type": part_type, key: text}],
    st.sampled_from(["text", "text", "reasoning"]),
    st.sampled_from(["text", "content"]),
    TEXTS,
)
FINISH_REASONS = st.sampled_from([None, "", "STOP", "max_tokens", "safety", "error", 7])
EXTRA_FIELDS = st.sampled_from(
    [{}, {}, {"tool_calls": []}, {"refusal": "No"}, {"finish_reason": "length"}, {"parts": "a"}]
)


def build_messages(role):
    return st.builds(
        lambda key, content, fields: fields | {"role": role, key: content},
        st.sampled_from(["content", "parts"]),
        TEXTS | PARTS,
        EXTRA_FIELDS,
    )


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    st.lists(build_messages("system") | build_messages("user"), max_size=2),
    build_messages("user"),
    st.booleans(),
    build_messages("assistant") | st.just(RESPONSE),
    FINISH_REASONS,
    st.sampled_from([{}, {"system": "Be brief."}, {"parameters": {"seed": 1, "models": ["m"]}}]),
)
def test_fast_paths_match_the_dialect(history, question, is_request, output, reason, columns):
    messages = [*history, question]
    prompt = {"model": "m", "messages": messages, "stop": "."} if is_request else messages
    record = build_row(prompt=prompt, output=output, finish_reason=reason, **columns)
    actual = parse_record(record)
    with pytest.MonkeyPatch.context() as monkeypatch:
        for module in answers, prompts:
            monkeypatch.setattr(module, "get_plain_text", lambda _: None)
        assert actual == parse_record(record)
