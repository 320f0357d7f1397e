"""Each documented example is loaded by the product's own parser."""

import json

import jsonschema
import msgspec
import pytest
import yaml

from modeltap import guard
from modeltap.config import settings
from modeltap.evals import suite
from modeltap.evals.runner.summary import Summary
from modeltap.extensions.pins import file as pins
from tests.docs.manual import ROOT, collect_examples
from tests.support.judge import ScriptedJudge

CHART = ROOT / "helm/modeltap"


def load_values(path):
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    for name, value in yaml.safe_load(path.read_text()).items():
        values[name] = values[name] | value
    jsonschema.validate(values, json.loads((CHART / "values.schema.json").read_text()))


@pytest.mark.parametrize("text", collect_examples("yaml"))
def test_yaml_loads(text, tmp_path):
    (path := tmp_path / "example.yaml").write_text(text)
    names = yaml.safe_load(text).keys()
    if "cases" in names:
        assert suite.load(path).cases
    elif "gpt-4o" in names:
        assert "gpt-4o" in pins.read_pins(path)
    elif names <= {"pins", "sidecar"}:
        load_values(path)
    else:
        assert settings.load_settings({"config": path}, {}) != settings.load_settings({}, {})


@pytest.mark.parametrize("text", collect_examples("json"))
def test_json_loads(text):
    if "resolved_models" in (example := json.loads(text)):
        assert msgspec.to_builtins(msgspec.convert(example, Summary)).keys() == example.keys()


@pytest.mark.parametrize("text", collect_examples("python"))
def test_python_runs(text, monkeypatch, capsys):
    with ScriptedJudge() as judge:
        actual = guard.JudgeSettings
        monkeypatch.setattr(
            guard, "JudgeSettings", lambda **options: actual(**options, endpoint=judge.url)
        )
        exec(text, {"__name__": "example"})
    assert judge.questions
    assert " pass " in capsys.readouterr().out
