"""Agents and chats, whose calls are not independent."""

import json
from contextlib import closing
from itertools import count

import pytest
from msgspec import structs

from modeltap.pipeline.store import Store
from modeltap.records import Answer, ToolCall
from tests.support.application import EXTRACTOR, Application, count_snapshot_bytes
from tests.support.traffic import CHATTY, PLAIN, generate_prose, generate_question

TOOLS = b'[{"name": "search"}, {"name": "read"}]'


def generate_agent_run(random, *, step_count=2, model=PLAIN, error_share=0):
    """Yield each call's answer and request fields. The first turn is the same for every model."""
    question = generate_question(random)
    fields = {"tools": TOOLS, "first_turn": question.text, "last_turn": question.text}
    has_failed = False
    for step in range(random.randint(step_count - 1, step_count + 1)):
        arguments = json.dumps({"query": generate_prose(random, question.topic, 1)})
        yield Answer(tool_calls=[ToolCall("read" if step else "search", arguments)]), fields
        has_failed = random.random() < error_share
        result = f"ERROR 503 {random.random()}" if has_failed else PLAIN(random, question)
        history = {"previous_turn": fields["last_turn"], "turns": 2 * step + 3}
        fields = fields | history | {"last_turn": result, "follows_tool": True}
    apology = f"I am sorry, the search is down. {generate_prose(random, question.topic, 1)}"
    yield apology if has_failed else model(random, question), fields


def generate_chat(random, *, turn_count, model=PLAIN, greeting=""):
    """A conversation keeps to one topic, so its answers are correlated."""
    topics = [generate_question(random).topic]
    fields = {}
    for turn in range(turn_count):
        question = generate_question(random, topics)
        is_greeting = greeting and not turn
        text = greeting if is_greeting else question.text
        fields = {
            "first_turn": fields.get("first_turn", text),
            "previous_turn": fields.get("last_turn", ""),
            "last_turn": text,
            "turns": 2 * turn + 1,
        }
        yield "Hello! How can I help?" if is_greeting else model(random, question), fields


def run_conversations(app, conversation_count, generate, *, concurrency=3, **options):
    """Interleave the calls of `concurrency` conversations."""
    active, numbers = [], count()
    with app.batch_calls():
        while True:
            while len(active) < concurrency and next(numbers) < conversation_count:
                active.append(generate(app.random, **options))
            if not active:
                return app
            conversation = app.random.choice(active)
            if call := next(conversation, None):
                app.submit_call(call[0], **call[1])
            else:
                active.remove(conversation)


@pytest.mark.parametrize("concurrency", [3, 60])
def test_steady_agent_raises_nothing_and_every_turn_counts(concurrency):
    app = run_conversations(Application(), 200, generate_agent_run, concurrency=concurrency)
    assert (app.events, app.status.state) == ([], "watching")
    assert sum(app.status.left_out.values()) < app.calls / 50


def test_change_in_final_answers_pages_and_its_rollback_closes_the_finding():
    app = run_conversations(Application(), 80, generate_agent_run)
    assert run_conversations(app, 40, generate_agent_run, model=CHATTY).transitions == ["provider"]
    assert run_conversations(app, 130, generate_agent_run).transitions == ["provider", "returned"]


def test_more_turns_per_run_are_reported():
    app = run_conversations(Application(), 80, generate_agent_run)
    assert run_conversations(app, 50, generate_agent_run, step_count=5).transitions == ["provider"]
    delta = app.finding.change.moved[0]
    assert app.finding.change.what.startswith("turns per run went from ")
    assert (delta.before, delta.after) == pytest.approx((3, 6), rel=0.15)


def test_tool_outage_is_unclear():
    app = run_conversations(Application(), 80, generate_agent_run)
    assert run_conversations(app, 70, generate_agent_run, error_share=0.8).causes == {"unclear"}


@pytest.mark.parametrize(
    ("options", "baseline_count", "changed_count"),
    [({"turn_count": 10}, 40, 25), ({"turn_count": 2, "greeting": "hi"}, 120, 50)],
    ids=["long", "greeting"],
)
def test_swap_in_chats_pages(options, baseline_count, changed_count):
    app = run_conversations(Application(), baseline_count, generate_chat, **options)
    assert app.transitions == []
    run_conversations(app, changed_count, generate_chat, model=CHATTY, **options)
    assert app.transitions == ["provider"]


def test_a_few_unusual_conversations_are_a_few_samples():
    app = run_conversations(Application(), 60, generate_chat, turn_count=3)
    assert run_conversations(app, 3, generate_chat, turn_count=40, model=CHATTY).transitions == []


def test_long_conversations_take_under_2_mb(tmp_path):
    def generate_noise(random, _):
        return "".join(random.choices("abcdefghijklmnopqrstuvwxyz      .,;:!?-()\n", k=2000))

    with closing(Store(tmp_path)) as store:
        app = Application(store=store)
        run_conversations(app, 200, generate_chat, turn_count=7, model=generate_noise)
        app.monitor.write_checkpoint(final=True)
        assert 800_000 < count_snapshot_bytes(store) <= 2_000_000


class ReleasedExtractor:
    """Sends only the fields that release 0.1 had."""

    def extract_observations(self, calls):
        omitted = {"link": None, "parent": None, "follows_tool": False, "inputs": b""}
        omitted |= {"templates": b"", "undated_question": b""}
        return [
            structs.replace(observation, request=structs.replace(observation.request, **omitted))
            for observation in EXTRACTOR.extract_observations(calls)
        ]


def test_fleet_upgrade_raises_nothing_and_a_later_swap_pages():
    def generate_run(random, released_share, **options):
        for answer, fields in generate_agent_run(random, **options):
            is_released = random.random() < released_share
            yield answer, fields | {"extractor": ReleasedExtractor() if is_released else EXTRACTOR}

    app = Application()
    for released_share in 1, 0.5, 0:
        run_conversations(app, 70, generate_run, released_share=released_share)
    assert app.transitions == []
    assert run_conversations(app, 50, generate_agent_run, model=CHATTY).transitions == ["provider"]


@pytest.mark.parametrize(("has_failed", "cause"), [(True, "unclear"), (False, "provider")])
def test_repeated_calls_page_unless_the_tool_results_changed(has_failed, cause):
    def generate_retrying_run(random):
        calls = [*generate_agent_run(random, error_share=has_failed)]
        for index, (answer, fields) in enumerate(calls):
            yield calls[0][0] if index == 1 and random.random() < 0.15 else answer, fields

    app = run_conversations(Application(), 200, generate_agent_run)
    run_conversations(app, 220, generate_retrying_run)
    assert {event.change.cause for event in app.events if event.kind == "defect"} == {cause}


@pytest.mark.parametrize(("system", "cause"), [("Be warm.", "app"), ("Be brief.", "provider")])
def test_edit_of_the_prompt_after_a_handoff_has_cause_app(system, cause):
    def generate_run(random, later_system, **options):
        for answer, fields in generate_agent_run(random, **options):
            yield answer, fields | ({"system": later_system} if "turns" in fields else {})

    app = run_conversations(Application(), 70, generate_run, later_system="Be brief.")
    run_conversations(app, 35, generate_run, later_system=system, model=CHATTY)
    assert app.causes == {cause}


@pytest.mark.parametrize(("later", "cause"), [("Be warm.", "app"), ("Be brief.", "provider")])
def test_edit_amid_open_chats_with_slots_has_cause_app(later, cause):
    app = Application()

    def generate_answer(random, question):
        return (CHATTY if app.calls >= 500 else PLAIN)(random, question)

    def generate_chat_with_slot(random):
        turn_count = random.randint(1, 10)
        for answer, fields in generate_chat(random, turn_count=turn_count, model=generate_answer):
            context = generate_prose(random, generate_question(random).topic, 8)
            system = f"Answer the customer. {later if app.calls >= 500 else 'Be brief.'}\n{context}"
            yield answer, fields | {"system": system}

    run_conversations(app, 130, generate_chat_with_slot, concurrency=30)
    assert app.causes == {cause}


def test_few_shot_example_asked_as_a_question_does_not_link_later_calls():
    app = Application(first_turn="First?", previous_turn="Second?", turns=5, history_digest=1)
    assert app.run(1, last_turn="First?").run(100).run(50, CHATTY).transitions == ["provider"]
