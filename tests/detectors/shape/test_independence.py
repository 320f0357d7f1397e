"""Calls that are not independent, and streams that send a single prompt."""

from random import Random

import pytest

from modeltap.records import Answer
from tests.support.application import Application
from tests.support.traffic import CHATTY, PLAIN, Model, Question, generate_question

ONE_PROMPT = Question("garden", "What should I do in the garden format_date?")


@pytest.mark.parametrize("link", ["history", "tool loop", "previous_response", "conversation"])
def test_a_long_conversation_raises_nothing(link):
    app = Application().run(200)
    for turn in range(150):
        question = generate_question(app.random, ["code"])
        if not turn:
            first = question.text
        fields = {
            "history": {"first_turn": first, "turns": 2 * turn + 1},
            "tool loop": {"first_turn": first, "turns": 2 * turn + 1},
            "previous_response": {"previous_response": f"r{turn - 1}" if turn else ""},
            "conversation": {"conversation": "c1"},
        }[link]
        answer = Answer(id=f"r{turn}", text=CHATTY(app.random, question))
        app.submit_call(answer, last_turn=question.text, **fields)
    assert app.run(50).transitions == []
    assert app.status.left_out == {}


@pytest.mark.parametrize("times", [30, 200])
@pytest.mark.parametrize("cached", [False, True])
def test_one_caller_repeating_itself_raises_nothing(times, cached):
    app = Application().run(200)
    for _ in range(times):
        random = Random(0) if cached else app.random
        app.submit_call(CHATTY(random, ONE_PROMPT), last_turn=ONE_PROMPT.text)
        app.run(app.random.randrange(2))
    assert app.run(50).transitions == []


def test_a_favourite_question_raises_nothing_however_often_it_has_come():
    app = Application()
    for _ in range(90):
        app.run(8).run(1, lambda random, _: CHATTY(random, ONE_PROMPT), last_turn="Any news?")
    assert app.transitions == []


def test_a_service_that_turns_to_one_prompt_is_watched_again():
    app = Application().run(100).run(400, last_turn=ONE_PROMPT.text)
    left_out = app.status.left_out
    assert app.run(50, last_turn=ONE_PROMPT.text).status.left_out == left_out


def test_a_swap_shows_through_cached_answers():
    app = Application()
    for model in [PLAIN] * 150 + [CHATTY] * 60:
        app.run(1, model).run(3, lambda *_: "We open at nine.", last_turn="When do you open?")
    assert app.transitions == ["provider"]


@pytest.mark.parametrize("sampled", [True, False], ids=["sampled", "temperature 0"])
def test_one_prompt_all_day_is_watched(sampled):
    def build_model(model):
        return lambda random, _: model(random if sampled else Random(0), ONE_PROMPT)

    app = Application(last_turn=ONE_PROMPT.text).run(300, build_model(PLAIN))
    assert (app.transitions, app.status.state) == ([], "watching")
    assert app.run(60, build_model(CHATTY)).transitions == ["provider"]


def test_one_prompt_is_watched_when_temperature_0_is_not_quite_repeatable():
    def build_model(model):
        return lambda random, _: model(Random(random.choices([0, 1], [9, 1])[0]), ONE_PROMPT)

    app = Application(last_turn=ONE_PROMPT.text).run(300, build_model(PLAIN))
    assert (app.transitions, app.status.state) == ([], "watching")
    assert app.run(200, build_model(CHATTY)).transitions == ["provider"]


def test_semantic_cache_raises_nothing():
    """Half of the calls get a recent answer again, under a prompt of their own."""
    app, cache = Application(gap=30), []
    for _ in range(900):
        question = generate_question(app.random)
        if cache and app.random.random() < 0.5:
            answer = app.random.choice(cache[-30:])
        else:
            cache.append(answer := PLAIN(app.random, question))
        app.submit_call(answer, last_turn=question.text)
    assert app.transitions == []


def run_behind_cache(app, call_count, model, cache):
    """70% of calls get one of the 10 latest answers, with no ID and under a prompt of their own."""

    def generate_answer(random, question):
        if cache and random.random() < 0.7:
            return random.choice(cache[-10:])
        cache.append(model(random, question))
        return cache[-1]

    return app.run(call_count, generate_answer)


def test_cache_of_short_answers_does_not_page_and_a_swap_behind_it_does():
    app, cache = Application(), []
    assert "provider" not in run_behind_cache(app, 300, Model(sentences=1), cache).causes
    assert "provider" in run_behind_cache(app, 150, CHATTY, cache).causes


@pytest.mark.parametrize(
    ("text", "has_ids", "cause"),
    [
        (PLAIN(Random(1), ONE_PROMPT), False, "unclear"),
        (PLAIN(Random(1), ONE_PROMPT), True, "provider"),
        ("I'm sorry, but I can't help with that.", False, "provider"),
    ],
    ids=["no IDs", "distinct IDs", "refusal"],
)
def test_popular_answer_pages_only_if_no_cache_can_explain_it(text, has_ids, cause):
    def build_model(share):
        return lambda random, question: Answer(
            id=f"r{app.calls}" * has_ids,
            text=text if random.random() < share else PLAIN(random, question),
        )

    app = Application()
    assert app.run(150, build_model(0)).run(100, build_model(0.4)).causes == {cause}


def test_canned_answer_to_every_question_is_detected():
    canned = CHATTY(Random(0), ONE_PROMPT)
    assert Application().run(200).run(60, lambda *_: canned).transitions == ["provider"]


def test_cached_answer_is_excluded_by_its_id_under_any_prompt():
    app = Application()
    cached = Answer(id="cached", text="We open at nine.")
    app.run(100, lambda random, question: Answer(id=f"r{app.calls}", text=PLAIN(random, question)))
    assert app.run(60, lambda *_: cached).transitions == []
    assert app.status.left_out["cached"] == 59


def test_server_with_a_single_id_is_watched():
    app = Application().run(100, lambda *_: Answer(id="1", text="spam"))
    assert app.status.state == "watching"
