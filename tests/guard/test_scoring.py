import json

import pytest
from click.testing import CliRunner

from modeltap.cli.commands.guard import score
from modeltap.guard.scoring import examples
from tests.support.llm import MockError


@pytest.fixture
def run_score(judge, tmp_path):
    config = tmp_path / "modeltap.yaml"
    config.write_text(
        f"guard: {{judge: {{api: openai, model: m, endpoint: '{judge.get_endpoint()}'}}}}"
    )
    return lambda *options: CliRunner().invoke(
        score, ["--config", config, *options], standalone_mode=False, catch_exceptions=False
    )


def test_each_labelled_fault_is_detectable_by_its_check(run_score, judge):
    for example in examples.load_examples():
        if example.fault:
            judge.set_scores_for(example.answer.text, **{example.fault: 0})
    judge.set_scores_for("Three weeks", drift=0)
    result = run_score("--json")
    report = json.loads(result.stdout)
    assert (result.return_value, len(report["results"])) == (0, 48)
    assert (report["judge"]["caught"], report["judge"]["false_alarms"]) == (24, 1)
    assert (report["judge"]["accuracy"], report["baseline"]["accuracy"]) == (0.979, 0.5)


def test_judge_outage_gives_zero_accuracy_and_exit_code_3(run_score, judge):
    judge.outage = MockError(401, "bad key")
    result = run_score()
    assert result.return_value == 3
    assert "0% (0% to 7%)" in result.stdout
    assert "unauthorized: bad key" in result.stdout
