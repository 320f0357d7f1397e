import msgspec
import pytest

from modeltap.config.phrases import Phrases
from modeltap.features.phrases import BUILT_IN, PhraseFinder, fold_text


def find_phrases(phrases, text):
    folded = fold_text(text)
    return [folded[start:end] for start, end in PhraseFinder(phrases).find_spans(folded)[0]]


@pytest.mark.parametrize(
    ("phrase", "text", "count"),
    [
        ("might", "Might it? It _might_—or (might) not", 3),
        ("might", "mighty, almight, might2", 0),
        ("  I’D GUESS ", "I'd guess so, i’d guess", 2),
        ("Наверное", "НАВЕРНОЕ, да", 1),
        ("верно", "наверное", 0),
        ("schließlich", "SCHLIESSLICH", 1),
        ("たぶん", "明日はたぶん雨です", 1),
        ("อาจจะ", "ฝนอาจจะตก", 1),
        ("maybe", "这个maybe不对", 1),
        ("maybe", "\ud83d maybe", 1),
    ],
)
def test_phrases_match_as_whole_words(phrase, text, count):
    assert len(find_phrases([phrase], text)) == count


def test_overlapping_phrases_count_once():
    assert find_phrases(["it may", "may be", "it may"], "It may be so") == ["it may"]


def test_phrase_matches_inside_rejected_longer_match():
    assert find_phrases(["no", "no way"], "no wayside inn") == ["no"]


def test_phrase_matches_in_two_groups():
    assert PhraseFinder(["alas"], [], ["alas"]).find_spans("alas") == [[(0, 4)], [], [(0, 4)]]


def test_prefix_match_requires_whole_word():
    finder = PhraseFinder(["sure"])
    assert finder.matches_prefix("sure thing")
    assert not finder.matches_prefix("surely")
    assert not finder.matches_prefix("a sure thing")
    assert not PhraseFinder([]).matches_prefix("sure")


@pytest.mark.parametrize("settings", [{"hedges": ["fine", " "]}, {"hedgse": ["maybe"]}])
def test_validation_error_names_key(settings):
    with pytest.raises(msgspec.ValidationError, match=next(iter(settings))):
        msgspec.convert(settings, Phrases)


def test_blank_phrase_is_rejected():
    with pytest.raises(ValueError, match="apologies"):
        Phrases(apologies=("",))


def test_built_in_phrases_are_distinct_and_on_one_line():
    for phrases in msgspec.structs.astuple(BUILT_IN):
        assert len(set(phrases)) == len(phrases)
        assert not any("\n" in phrase for phrase in phrases)
