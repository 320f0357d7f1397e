"""Keys, size and restarts."""

import math
from contextlib import closing

import pytest
from msgspec import structs

from modeltap.config.phrases import Phrases
from modeltap.detectors.shape import ShapeDetector
from modeltap.detectors.shape.row import Row
from modeltap.features import FeatureExtractor
from modeltap.pipeline.store import Store
from tests.support.application import EXTRACTOR, SYSTEM, Application
from tests.support.traffic import CHATTY, TERSE, TOPICS

OTHER = FeatureExtractor("another key", phrases=Phrases())


def mix_keys(share):
    return lambda app: OTHER if app.random.random() < share else EXTRACTOR


def test_a_new_key_raises_nothing_and_is_learned():
    app = Application().run(200).run(200, extractor=mix_keys(0.5)).run(400, extractor=OTHER)
    assert app.transitions == []
    assert app.run(60, CHATTY, extractor=OTHER).transitions == ["provider"]


@pytest.mark.parametrize("share", [0.5, 0.98])
def test_a_rollout_that_never_ends_does_not_blind_the_stream(share):
    app = Application().run(200).run(400, extractor=mix_keys(share))
    assert app.transitions == []
    assert app.run(100, CHATTY, extractor=mix_keys(share)).transitions == ["provider"]


@pytest.mark.parametrize("final", [True, False], ids=["stopped", "killed"])
def test_restarts_change_no_finding(tmp_path, final):
    def run_scenario(app, pause):
        for calls, model, system in [
            (150, TERSE, "Be brief."),
            (10, CHATTY, "Be brief."),
            (60, CHATTY, "Be brief."),
            (150, TERSE, "Be brief."),
            (80, CHATTY, SYSTEM),
        ]:
            app.run(calls, model, system=system, topics=list(TOPICS))
            pause(app)
        return app

    def restart_app(app):
        app.monitor.write_checkpoint(final=final)
        app.start(store)

    unbroken = run_scenario(Application(), lambda _: None)
    with closing(Store(tmp_path)) as store:
        restarted = run_scenario(Application(store=store), restart_app)
    assert unbroken.transitions == ["provider", "returned", "app", "learned"]
    assert restarted.events == unbroken.events


def test_the_false_alarm_budget_follows_any_volume():
    def get_threshold(per_second):
        detector = ShapeDetector(counted=10**8)
        blank = Row(0, "", b"", b"", (), b"", 0, b"", "", "")
        detector.recent = [structs.replace(blank, time=-n / per_second) for n in range(300)]
        return detector._compute_threshold(1e-8)

    assert get_threshold(1000) - get_threshold(1) == pytest.approx(math.log(1000))
