"""Attribution of a change to its cause."""

from datetime import UTC, datetime
from random import Random

import pytest

from modeltap.records import Attachment
from tests.support.application import SYSTEM, Application
from tests.support.traffic import (
    CHATTY,
    DEFAULT_TOPICS,
    PLAIN,
    TERSE,
    Model,
    generate_prose,
    generate_question,
)

EDITED = SYSTEM.replace("Be polite", "Be warm and helpful")


def format_date(app):
    return f"Today is {datetime.fromtimestamp(app.get_call_time(app.calls), UTC):%A, %B %d, %Y}."


def generate_context(app, sentences):
    return generate_prose(
        app.random, app.random.choice(DEFAULT_TOPICS), app.random.randint(*sentences)
    )


# Each gives the fields of a call that fills `template`.
SLOTS = {
    "none": lambda template: {"system": template},
    "date": lambda template: {"system": lambda s: f"{template} {format_date(s)}"},
    "ticket": lambda template: {
        "system": lambda s: f"Ticket {4000 + s.calls} ({s.random.getrandbits(32):x}). {template}"
    },
    "retrieved": lambda template: {
        "system": lambda s: f"{template}\n{generate_context(s, (20, 40))}"
    },
    "retrieved in the turn": lambda template: {
        "system": "",
        "last_turn": lambda s: (
            f"{template}\n{generate_context(s, (10, 30))}\n{generate_question(s.random).text}"
        ),
    },
}
slots = pytest.mark.parametrize("fill_template", SLOTS.values(), ids=SLOTS)


@slots
def test_edit_has_cause_app_despite_slots(fill_template):
    app = (
        Application(gap=432)
        .run(120, **fill_template(SYSTEM))
        .run(60, CHATTY, **fill_template(EDITED))
    )
    assert app.transitions == ["app", "learned"]
    assert app.finding.change.what.endswith(", after a change of prompt template")
    assert app.get_call_index(app.finding.change.began) == pytest.approx(120, abs=3)


@slots
def test_edit_of_one_number_has_cause_app(fill_template):
    app = Application(gap=432).run(120, **fill_template(SYSTEM))
    assert app.run(60, TERSE, **fill_template(SYSTEM.replace("200", "50"))).causes == {"app"}


@slots
def test_slots_do_not_excuse_a_swap(fill_template):
    app = Application(gap=432, **fill_template(SYSTEM))
    midnight = next(n for n in range(100, 400) if app.get_call_time(n) % 86400 < app.gap)
    assert app.run(midnight).run(50, CHATTY).transitions == ["provider"]


@pytest.mark.parametrize(
    ("edit", "what"),
    [
        ({"system": SYSTEM.replace("200", "50")}, "prompt template"),
        ({"tools": b'[{"name": "search"}]'}, "tools"),
        ({"parameters": {"temperature": 1.0, "max_tokens": 500}}, "sampling parameters"),
        ({"parameters": {"temperature": 0.2, "max_tokens": 50}}, "token limit"),
        ({"history_digest": 7}, "few-shot examples"),
        ({"prefill": "In brief:"}, "prefill"),
        ({"other_inputs": b'prompt:{"version":"2"}'}, "stored prompt or other parameters"),
        ({"requested_backend": "tier=flex"}, "requested host, tier or region"),
    ],
)
def test_edited_part_is_named_and_detection_continues(edit, what):
    app = Application(parameters={"temperature": 0.2, "max_tokens": 500}, sdk="client/1.0")
    assert app.run(100).run(100, TERSE, **edit).transitions == ["app", "learned"]
    assert app.finding.change.what.endswith(f", after a change of {what}")
    assert app.run(60, CHATTY, **edit).transitions == ["app", "learned", "provider"]


@pytest.mark.parametrize("between", [60, 350])
def test_a_harmless_edit_does_not_excuse_a_later_swap(between):
    app = Application().run(150).run(between, system=EDITED)
    assert app.run(80, CHATTY, system=EDITED).transitions == ["provider"]


@pytest.mark.parametrize("seed", [5, 7])
def test_an_edit_whose_effect_shows_late_is_not_the_providers(seed):
    app = Application(seed=seed, gap=5).run(500).run(700, Model(greets=0.3), system=EDITED)
    assert app.transitions == ["app", "learned"]


@pytest.mark.parametrize(
    "shares",
    [[0.5] * 100, [0.25] * 200, [n / 200 for n in range(200)]],
    ids=["half", "few", "ramp"],
)
def test_rolling_deploy_has_cause_app(shares):
    app = Application().run(200)
    for share in shares + [1] * 150:
        if app.random.random() < share:
            app.run(1, CHATTY, system=EDITED)
        else:
            app.run(1)
    assert app.causes == {"app"}
    assert app.run(80, TERSE, system=EDITED).transitions[-1] == "provider"


def test_more_of_a_known_topic_is_traffic_and_is_learned():
    app = Application().run(150, topics=[*DEFAULT_TOPICS, "russian"])
    shifted = [*DEFAULT_TOPICS, *["russian"] * 6]
    while "learned" not in app.transitions and app.calls < 2500:
        app.run(100, topics=shifted)
    assert app.transitions == ["traffic", "learned"]


def test_questions_like_none_before_are_unclear():
    assert Application().run(300).run(150, topics=["russian"]).transitions == ["unclear"]


def test_a_topic_that_shows_more_in_answers_than_in_questions_does_not_page():
    for seed in range(8):
        assert "provider" not in Application(seed=seed).run(200).run(60, topics=["code"]).causes


def test_a_shift_of_topic_does_not_hide_a_swap():
    app = Application().run(400, topics=[*DEFAULT_TOPICS * 2, "code"])
    assert (
        app.run(200, CHATTY, topics=[*DEFAULT_TOPICS, *["code"] * 3]).transitions[-1] == "provider"
    )


@pytest.mark.parametrize("rerouted", [{"deployment": "west"}, {"fell_back": True}])
def test_rerouting_has_cause_gateway(rerouted):
    app = Application(deployment="east").run(200).run(100, CHATTY, **rerouted)
    assert app.transitions == ["gateway", "learned"]
    assert app.run(100).causes == {"gateway"}


def test_rising_fallback_share_has_cause_gateway():
    app = Application(deployment="east")
    for share in [0.03] * 300 + [0.6] * 100:
        if app.random.random() < share:
            app.run(1, CHATTY, deployment="west", fell_back=True)
        else:
            app.run(1)
    assert app.causes == {"gateway"}


def test_balancing_over_deployments_does_not_excuse_a_swap():
    app = Application(deployment=lambda s: s.random.choice(["east", "west"]))
    assert app.run(200, PLAIN).run(80, CHATTY).transitions == ["provider"]


@pytest.mark.parametrize(("before", "after"), [("200-300", "50-100"), ("3/4", "1/4")])
def test_edit_of_a_numeric_range_has_cause_app(before, after):
    app = Application().run(120, system=f"{SYSTEM} Use {before} of them.")
    assert app.run(60, TERSE, system=f"{SYSTEM} Use {after} of them.").causes == {"app"}


@pytest.mark.parametrize("lead", [0, 10])
def test_sdk_update_does_not_excuse_a_swap(lead):
    app = Application().run(200, sdk="client/3.77.0").run(lead, sdk="client/3.77.1")
    assert app.run(60, CHATTY, sdk="client/3.77.1").transitions == ["provider"]


def append_build_hash(template, period):
    return lambda app: f"{template} Build {Random(app.calls // period).randbytes(4).hex()}."


@pytest.mark.parametrize("period", [10, 50])
def test_routinely_replaced_text_does_not_excuse_a_swap(period):
    app = Application(system=append_build_hash(SYSTEM, period))
    assert app.run(200).run(60, CHATTY).transitions == ["provider"]


def test_edit_beside_routinely_replaced_text_has_cause_app():
    app = Application().run(200, system=append_build_hash(SYSTEM, 25))
    assert app.run(60, CHATTY, system=append_build_hash(EDITED, 25)).causes == {"app"}


def test_change_at_a_routine_rotation_of_an_opaque_input_is_unclear():
    app = Application(other_inputs=lambda app: b"cachedContent:%d" % (app.calls // 50))
    assert app.run(250).run(40, CHATTY).causes == {"unclear"}


def attach_file(media_type, min_size):
    def build_attachments(app):
        size = app.random.randint(min_size, 2 * min_size)
        return [Attachment(media_type, size, app.random.getrandbits(60))]

    return build_attachments


@pytest.mark.parametrize(
    ("fields", "later_attachments", "cause"),
    [
        ({"last_turn": "Describe this."}, attach_file("image/png", 1000), "unclear"),
        ({}, attach_file("application/pdf", 1000), "unclear"),
        ({}, attach_file("image/png", 9000), "unclear"),
        ({}, attach_file("image/png", 1000), "provider"),
    ],
    ids=["constant text", "other type", "other size", "steady"],
)
def test_attachments_that_may_explain_a_change_make_it_unclear(fields, later_attachments, cause):
    app = Application(**fields).run(200, attachments=attach_file("image/png", 1000))
    assert app.run(80, CHATTY, attachments=later_attachments).causes == {cause}


def test_replacing_a_constant_attachment_is_unclear():
    app = Application().run(150, attachments=[Attachment("application/pdf", 900, 1)])
    app.run(60, CHATTY, attachments=[Attachment("application/pdf", 900, 2)])
    assert app.causes == {"unclear"}


def test_calls_without_attachments_reveal_a_swap():
    build_attachments = attach_file("image/png", 1000)
    app = Application().run(200)
    app.run(120, CHATTY, attachments=lambda app: build_attachments(app) * (app.calls % 2))
    assert app.transitions[-1] == "provider"


@pytest.mark.parametrize(("system", "cause"), [(EDITED, "app"), (SYSTEM, "provider")])
def test_other_detectors_findings_are_checked_for_edits(system, cause):
    def generate_answer(random, question):
        return PLAIN(random, question) + "<|im_end|>" * (random.random() < 0.1)

    app = Application().run(500).run(250, generate_answer, system=system)
    assert {event.change.cause for event in app.events if event.kind == "defect"} == {cause}


def build_long_prompt(middle, separator="\n", sentence_count=300):
    """By default, `middle` begins after 8,000 characters, and is followed by 4,000."""
    random = Random(0)
    sentences = [generate_prose(random, "code", 1) for _ in range(sentence_count)]
    sentences.insert(sentence_count * 2 // 3, middle)
    return separator.join(sentences)


@pytest.mark.parametrize("has_context", [False, True], ids=["one line", "retrieved text"])
def test_edit_in_the_middle_of_a_long_prompt_has_cause_app(has_context):
    def fill_template(middle):
        template = build_long_prompt(middle, "\n" if has_context else " ")
        return lambda app: f"{template} {generate_context(app, (20, 60)) if has_context else ''}"

    app = Application().run(100, system=fill_template(SYSTEM))
    assert app.run(50, CHATTY, system=fill_template(EDITED)).causes == {"app"}


def test_date_in_the_middle_of_a_long_prompt_does_not_excuse_a_swap():
    template = build_long_prompt("<date>")
    app = Application(gap=432, system=lambda app: template.replace("<date>", format_date(app)))
    midnight = next(n for n in range(100, 400) if app.get_call_time(n) % 86400 < app.gap)
    assert app.run(midnight).run(50, CHATTY).transitions == ["provider"]


@pytest.mark.parametrize("field", ["system", "last_turn"])
@pytest.mark.parametrize(
    ("later", "expected"),
    [(SYSTEM, {"provider"}), (EDITED, {"app", "unclear"})],
    ids=["swap", "edit"],
)
def test_build_hash_in_the_middle_of_a_long_prompt_is_a_slot(field, later, expected):
    template = build_long_prompt("<middle>")

    def fill_template(middle):
        format_middle = append_build_hash(middle, 30)
        return lambda app: (
            template.replace("<middle>", format_middle(app))
            + f"\n{generate_question(app.random).text}" * (field == "last_turn")
        )

    app = Application().run(150, **{field: fill_template(SYSTEM)})
    (cause,) = app.run(40, CHATTY, **{field: fill_template(later)}).causes
    assert cause in expected


@pytest.mark.parametrize(
    ("sentence_count", "context_sentences"), [(60, (0, 0)), (60, (20, 60)), (300, (0, 0))]
)
@pytest.mark.parametrize(
    ("later", "cause"), [(EDITED, "app"), (SYSTEM, "provider")], ids=["edit", "swap"]
)
def test_edit_in_the_middle_of_the_users_template_has_cause_app(
    sentence_count, context_sentences, later, cause
):
    def fill_template(middle):
        template = "Rules:\n" + build_long_prompt(middle, " ", sentence_count)
        return lambda app: "\n".join(
            [generate_context(app, context_sentences), template, generate_question(app.random).text]
        )

    app = Application().run(100, last_turn=fill_template(SYSTEM))
    assert app.run(40, CHATTY, last_turn=fill_template(later)).causes == {cause}


@pytest.mark.parametrize("sentence_count", [0, 30])
def test_date_in_the_users_template_does_not_excuse_a_swap(sentence_count):
    template = build_long_prompt(SYSTEM, " ", sentence_count)
    app = Application(
        gap=432,
        last_turn=lambda app: (
            f"{format_date(app)} {template}\n{generate_question(app.random).text}"
        ),
    )
    midnight = next(n for n in range(100, 400) if app.get_call_time(n) % 86400 < app.gap)
    assert app.run(midnight).run(50, CHATTY).transitions == ["provider"]


def test_build_hash_in_the_users_template_does_not_excuse_a_swap():
    format_header = append_build_hash(SYSTEM, 40)
    app = Application(
        last_turn=lambda app: f"{format_header(app)}\n{generate_question(app.random).text}"
    )
    assert app.run(200).run(60, CHATTY).transitions == ["provider"]


@pytest.mark.parametrize(("description", "cause"), [(b"new", "app"), (b"old", "provider")])
def test_edit_of_a_common_tool_shows_among_tools_that_differ_per_call(description, cause):
    def offer_tools(description):
        template = b'[{"name": "tool_%d"}, {"name": "reply", "description": "%b"}]'
        return lambda app: template % (app.random.randrange(500), description)

    app = Application().run(120, tools=offer_tools(b"old"))
    assert app.run(60, CHATTY, tools=offer_tools(description)).causes == {cause}


@pytest.mark.parametrize("seed", [17, 25])  # their first few code blocks reach the threshold
def test_first_answers_on_a_new_subject_do_not_blame_the_provider(seed):
    app = Application(seed=seed, gap=0.1, system="").run(150).run(40, topics=["code"])
    assert app.causes in ({"traffic"}, {"unclear"})
