import pytest

from modeltap.config import guard
from modeltap.records.errors import InputError


def load_route(directory, route, judge="{api: openai, model: 4.10}"):
    (path := directory / "m.yaml").write_text(
        f"guard:\n judge: {judge}\n routes:\n  billing: {route}"
    )
    return guard.load_guard_settings(path)


def test_scalars_stay_strings_except_in_schema(tmp_path):
    route = "{ground-truth: 007, rules: [forbid: no], schema: {maximum: 5, uniqueItems: true}}"
    settings = load_route(tmp_path, route)
    policy = settings.routes["billing"]
    assert (settings.judge.model, policy.ground_truth) == ("4.10", ("007",))
    assert policy.rules[0].forbid == ("no",)
    assert policy.schema == {"maximum": 5, "uniqueItems": True}
    assert load_route(tmp_path, "{mode: Enforce}").routes["billing"].mode == "enforce"
    assert (
        load_route(tmp_path, "{rules: [{forbid: a, block: Yes}]}").routes["billing"].rules[0].block
    )
    assert load_route(tmp_path, "").routes == {"billing": guard.Policy()}


@pytest.mark.parametrize(
    ("route", "problem"),
    [
        ("{mode: on}", "it must be (observe or enforce|enforce or observe)"),
        ("{tsak: x}", "did you mean 'task'"),
        ("{sample_rate: 50}", "invalid `sample_rate`"),
        ("{schema: {type: objekt}}", "invalid `schema`"),
        ("{schema: {$ref: other.json}}", "nothing is fetched"),
        ("{rules: [forbid_pattern: (]}", "rules.0: invalid pattern"),
        ("{rules: [block: true]}", "exactly one of"),
        ("{rules: [field: a]}", "`min` or `max`"),
        ("{rules: [{number: a, max: 1}]}", "needs a group"),
        ("{rules: [{field: a, max: nan}]}", "must be numbers"),
        ("{rules: [forbid: 'roadmap, lawsuit']}", "has a comma"),
        ("{weights: {drift: -1}}", "weights: invalid `drift`"),
        ("enforce", "expected settings"),
    ],
)
def test_errors_name_the_line_and_the_cause(tmp_path, route, problem):
    with pytest.raises(InputError, match=f"line 4: guard.routes.billing.*{problem}"):
        load_route(tmp_path, route)


def test_error_omits_api_key_given_as_key_env(tmp_path):
    with pytest.raises(InputError, match="not a key") as caught:
        load_route(tmp_path, "", "{api: openai, model: m, key_env: sk-12345}")
    assert "12345" not in str(caught.value)
