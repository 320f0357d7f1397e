"""Several detectors of the answers' distribution see one change."""

from modeltap.records import Answer
from tests.detectors.rollouts.simulation import generate_new_style
from tests.support.application import Application
from tests.support.traffic import PLAIN


def run_rollout(app, call_count, share):
    def generate_answer(random, question):
        if random.random() < share:
            return Answer(text=generate_new_style(random, question), fingerprint="fp_new")
        return Answer(text=PLAIN(random, question), fingerprint="fp_old")

    return app.run(call_count, generate_answer)


def get_open_detectors(app):
    (stream,) = app.monitor._stream_table.streams.values()
    return {name for name, finding_id in stream.open.items() if finding_id == app.finding.id}


def test_one_finding_names_the_fingerprint_and_closes_with_the_last_detector():
    app = run_rollout(run_rollout(Application(), 400, 0), 400, 0.5)
    assert get_open_detectors(app) == {"shape", "mixture", "concurrent_controls"}
    assert app.transitions == ["provider"]
    assert "those with fingerprint fp_new" in app.finding.change.what
    assert run_rollout(app, 400, 0).transitions == ["provider", "returned"]


def test_accepting_before_the_others_join_pages_no_more():
    app = run_rollout(Application(), 400, 0)
    while not app.transitions:
        run_rollout(app, 1, 0.6)
    assert len(get_open_detectors(app)) == 1
    assert run_rollout(app.accept_finding(), 400, 0.6).transitions == ["provider", "accepted"]
