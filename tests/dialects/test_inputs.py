"""Everything that the model is given reaches the `Prompt`, and bookkeeping does not."""

import pytest
from xxhash import xxh3_64_intdigest

from modeltap.records.call import Attachment
from tests.dialects.bodies import CHAT, MESSAGES, RESPONSES, encode_json, parse_call
from tests.dialects.samples import CONVERSE, GEMINI, build_samples

DATA, URL = "aGVsbG8=", "https://files.test/a"
DATA_URL = f"data:image/png;base64,{DATA}"
SAMPLES = build_samples()
CHAT_FORMATS = [n for n, s in SAMPLES.items() if {"messages", "contents", "input"} & {*s.request}]


def parse_prompt(path, request, **fields):
    return parse_call(path, request=request, **fields).prompt


def parse_dialogue(name, *turns):
    return build_samples(turns=turns)[name].parse_call(False).prompt


def build_user_message(*parts):
    return {"role": "user", "content": list(parts)}


def build_inline_attachment(media_type):
    return Attachment(media_type, len(DATA), xxh3_64_intdigest(DATA.encode()))


def build_linked_attachment(media_type):
    return Attachment(media_type, 0, xxh3_64_intdigest(URL.encode()))


@pytest.mark.parametrize("name", CHAT_FORMATS)
def test_history_and_prefill(name):
    single = parse_dialogue(name, "Q")
    assert (single.previous_turn, single.history_digest, single.prefill) == ("", 0, "")
    prompt = parse_dialogue(name, "Q1", "A1", "Q2", "A2", "Q3", "Sure:")
    assert (prompt.previous_turn, prompt.last_turn, prompt.prefill) == ("Q2", "Q3", "Sure:")
    assert not prompt.follows_tool
    assert prompt.history_digest == parse_dialogue(name, "Q1", "A1", "Q2", "A2", "Z").history_digest
    assert prompt.history_digest != parse_dialogue(name, "Q1", "Z", "Q2", "A2", "Q3").history_digest


PNG_SOURCE = {"type": "base64", "media_type": "image/png", "data": DATA}
PNG_BLOB = {"inlineData": {"mimeType": "image/png", "data": DATA}}
TOOL_LOOPS = {
    CHAT: (
        "messages",
        {"role": "user", "content": "Q"},
        {"role": "assistant", "tool_calls": [{"id": "1"}]},
        {"role": "tool", "content": [{"text": "R"}, {"type": "image_url", "image_url": DATA_URL}]},
    ),
    RESPONSES: (
        "input",
        {"role": "user", "content": "Q"},
        {"type": "function_call", "name": "f", "arguments": "{}"},
        {
            "type": "function_call_output",
            "output": [{"text": "R"}, {"type": "input_image", "image_url": DATA_URL}],
        },
    ),
    MESSAGES: (
        "messages",
        {"role": "user", "content": "Q"},
        {"role": "assistant", "content": [{"type": "tool_use", "name": "f"}]},
        build_user_message(
            {
                "type": "tool_result",
                "content": [{"text": "R"}, {"type": "image", "source": PNG_SOURCE}],
            }
        ),
    ),
    GEMINI: (
        "contents",
        {"role": "user", "parts": [{"text": "Q"}]},
        {"role": "model", "parts": [{"functionCall": {"name": "f"}}]},
        {"role": "user", "parts": [{"functionResponse": {"response": 1, "parts": [PNG_BLOB]}}]},
    ),
    CONVERSE: (
        "messages",
        build_user_message({"text": "Q"}),
        {"role": "assistant", "content": [{"toolUse": {"name": "f"}}]},
        build_user_message(
            {"toolResult": {"content": [{"text": "R"}, {"image": {"source": {"bytes": DATA}}}]}}
        ),
    ),
}


@pytest.mark.parametrize("path", TOOL_LOOPS)
def test_previous_turn_links_the_calls_of_a_tool_loop(path):
    key, question, call, result = TOOL_LOOPS[path]
    dialogue = [question, call, result, call, question]
    first, second, third = (parse_prompt(path, {key: dialogue[:count]}) for count in (1, 3, 5))
    assert second.previous_turn == first.last_turn == "Q"
    assert third.previous_turn == second.last_turn != ""
    assert [prompt.follows_tool for prompt in (first, second, third)] == [False, True, False]
    assert second.attachments == [
        build_inline_attachment("image" if path == CONVERSE else "image/png")
    ]


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        (
            {"type": "image_url", "image_url": {"url": DATA_URL}},
            build_inline_attachment("image/png"),
        ),
        ({"type": "video_url", "video_url": {"url": URL}}, build_linked_attachment("video")),
        ({"type": "input_audio", "input_audio": {"data": DATA}}, build_inline_attachment("audio")),
        (
            {"type": "file", "file": {"file_data": None, "file_id": URL}},
            build_linked_attachment("file"),
        ),
        ({"type": "input_file", "file_url": URL}, build_linked_attachment("file")),
        ({"type": "document", "source": {"url": URL}}, build_linked_attachment("file")),
    ],
)
def test_attachment_of_first_message_is_listed_once(part, expected):
    messages = [build_user_message(part), {"role": "assistant"}, build_user_message({"text": "Q"})]
    for count in (1, 3):
        assert parse_prompt(CHAT, {"messages": messages[:count]}).attachments == [expected]


def test_ollama_images_are_attachments():
    expected = [build_inline_attachment("image")]
    assert parse_prompt("/api/generate", {"prompt": "Q", "images": [DATA]}).attachments == expected
    messages = [{"role": "user", "images": [DATA]}]
    assert parse_prompt("/api/chat", {"messages": messages}).attachments == expected


@pytest.mark.parametrize("name", SAMPLES)
def test_unknown_parameter_is_an_input_and_bookkeeping_is_not(name):
    sample = SAMPLES[name]
    request = sample.request | {"user": "u1", "metadata": {"a": 1}, "prompt_cache_key": "k"}
    assert parse_prompt(sample.path, request).other_inputs == b""
    assert parse_prompt(sample.path, request | {"new": [1, 2]}).other_inputs == b"new=[1,2]\n"


@pytest.mark.parametrize(
    ("path", "request_body", "expected"),
    [
        (GEMINI, {"cachedContent": "c/1"}, b'cachedContent="c/1"\n'),
        (GEMINI, {"generationConfig": {"topP": 1, "new": 2}}, b"generationConfig.new=2\n"),
        (MESSAGES, {"output_config": {"effort": "low", "new": 2}}, b"output_config.new=2\n"),
        ("/api/chat", {"options": {"seed": 1, "mirostat": 2}}, b"options.mirostat=2\n"),
        (CHAT, {"response_format": {"type": "regex"}}, b'output_format={"type":"regex"}\n'),
        (CHAT, rb'{"b": NaN, "a": "\ud800"}', rb'a="\ufffd"' + b"\n"),
        (
            RESPONSES,
            {"input": "Q", "prompt": {"id": "p", "version": "2", "variables": {"tone": "dry"}}},
            b'prompt="p@2"\nprompt.variables.tone="dry"\n',
        ),
    ],
)
def test_other_inputs(path, request_body, expected):
    assert parse_prompt(path, request_body).other_inputs == expected


def test_beta_header_is_an_input_unless_it_is_bookkeeping():
    headers = {"anthropic-beta": "prompt-caching-2024-07-31, context-1m-2025-08-07"}
    prompt = parse_prompt(MESSAGES, {}, request_headers=headers)
    assert prompt.other_inputs == b"anthropic-beta=context-1m-2025-08-07\n"


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("turns", [["Q" * 9000], ["Q" * 9000, "A", "Q"]])
def test_inputs_around_long_messages_are_read(name, turns):
    sample = build_samples(turns=turns)[name]
    body = encode_json({"a": 1} | sample.request | {"z": 2})
    for request in body, body.replace(b"QQQ", b"\xff", 1):  # the second needs repair
        assert parse_prompt(sample.path, request).other_inputs == b"a=1\nz=2\n"


def test_anthropic_thread_continues_a_response():
    prompt = parse_prompt(MESSAGES, {"thread": {"type": "continue", "previous_message_id": "c0"}})
    assert (prompt.previous_response, prompt.other_inputs) == ("c0", b"")
