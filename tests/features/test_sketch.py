import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from modeltap.features.sketch import ANSWER_HASHES, Sketcher
from modeltap.features.tokens import Tokenizer

SKETCHER = Sketcher(Tokenizer(b"one key"))
ANSWER = "Your parcel left our depot on Monday, and should reach you within 3 days. Thank you!"


def sketch_answer(text, structure=(), sketcher=SKETCHER):
    return sketcher.sketch_answers([(text, structure)])[0]


def unpack_hashes(packed):
    return set(np.frombuffer(packed, "<u2").tolist())


def compute_jaccard(one, other):
    return len(unpack_hashes(one) & unpack_hashes(other)) / len(
        unpack_hashes(one) | unpack_hashes(other)
    )


def test_sketch_depends_on_key():
    same, other = (
        sketch_answer(ANSWER, (), Sketcher(Tokenizer(key))) for key in (b"one key", b"another key")
    )
    assert same == sketch_answer(ANSWER)
    assert compute_jaccard(other, sketch_answer(ANSWER)) < 0.1


@pytest.mark.parametrize(
    ("text", "near", "far"),
    [
        (ANSWER, ANSWER.replace("Monday", "Friday"), "## Status\n\n- **Sent**: yes\n- Due: soon"),
        ("包裹已于周一发出，三天内送达。", "包裹已于周五发出，三天内送达。", "抱歉！我无法查询"),
        ("Посылка уже в пути, ждите.", "Посылка уже в городе, ждите.", "Извините! Не знаю"),
    ],
)
def test_similar_texts_have_similar_sketches(text, near, far):
    assert compute_jaccard(sketch_answer(text), sketch_answer(near)) > 2 * compute_jaccard(
        sketch_answer(text), sketch_answer(far)
    )


def test_layout_changes_sketch():
    assert sketch_answer("red green blue") != sketch_answer("red\ngreen\nblue")


def test_structure_changes_sketch():
    assert sketch_answer("", [1 << 40]) != sketch_answer("", [1 << 50])


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.text(st.characters(exclude_categories=())))
@example("")
@example("\ud83d")
@example(" ".join(map(str, range(20_000))))
def test_sketch_is_a_bounded_set(text):
    packed = sketch_answer(text)
    assert 0 < len(unpack_hashes(packed)) == len(packed) // 2 <= ANSWER_HASHES


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.lists(st.tuples(st.text("ab 1.\n漢\x02\x03"), st.lists(st.integers(0, 9), max_size=2))))
@example([(ANSWER * index, [index]) for index in range(0, 120, 2)])  # several batches
def test_sketch_is_independent_of_its_batch(samples):
    for sketch in SKETCHER.sketch_questions, SKETCHER.sketch_answers:
        assert sketch(samples) == [sketch([sample])[0] for sample in samples]
