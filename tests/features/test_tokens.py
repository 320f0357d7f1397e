import pytest

from modeltap.features.tokens import MAX_CHARS, Tokenizer, truncate_middle

tokenize = Tokenizer(b"one key")


def hash_tokens(text, tokenizer=tokenize):
    """Exclude the START and END tokens."""
    hashes, kinds, _ = tokenizer(text)
    assert len(hashes) == len(kinds)
    return hashes[1:-1].tolist()


@pytest.mark.parametrize(
    ("text", "expected_tokens"),
    [
        ("", []),
        ("It costs 120, sadly.", ["It", "costs", "120", ",", "sadly", "."]),
        ("one\ntwo", ["one", "\n", "two"]),
        ("Привет, мир", ["Привет", ",", "мир"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
        ("更改密码。", ["更", "改", "密", "码", "。"]),
        ("half\ud83dway🙂", ["half", "\ud83d", "way", "🙂"]),
    ],
    ids=ascii,
)
def test_token_hash_is_independent_of_position(text, expected_tokens):
    assert [[token] for token in hash_tokens(text)] == [
        hash_tokens(token_text) for token_text in expected_tokens
    ]


def test_different_words_have_different_hashes():
    assert len(set(hash_tokens("stop pots tops spot stops a aa aaa"))) == 8


def test_indentation_counts():
    assert hash_tokens("a\n b") != hash_tokens("a\nb")


def test_hashes_depend_on_key():
    text = "Where is my parcel? 42"
    assert hash_tokens(text, Tokenizer(b"one key")) == hash_tokens(text)
    assert set(hash_tokens(text, Tokenizer(b"another key"))).isdisjoint(hash_tokens(text))


def test_long_text_is_truncated_in_the_middle():
    hashes = hash_tokens("first " + "!" * 1_000_000 + " last")
    assert len(hashes) <= MAX_CHARS
    assert [hashes[0], hashes[-1]] == hash_tokens("first last")
    assert truncate_middle("short", 100) == "short"
