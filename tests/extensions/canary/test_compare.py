import json
import random
from collections import Counter
from pathlib import Path

import click
import pytest

from modeltap.cli import modeltap
from modeltap.evals.archive import Archive
from modeltap.extensions.canary.migration.verdict import CaseRates, judge_cases
from modeltap.records.errors import InputError
from tests.support.llm import MockAnswer, MockError, MockLlm

MARKUP = "<script>alert(1)</script>\x1b[2J"
CASES = [
    {"id": f"c{n}", "prompt": str(n), "tags": "sums", "checks": {"contains": "yes"}}
    for n in range(20)
]
PASS_COUNTS = {"strong": 18, "weak": 8, "twin": 18}


def generate_answer(request):
    if request.model not in PASS_COUNTS:
        return MockError(400, "unsupported parameter")
    text = "yes" if int(request.prompt) < PASS_COUNTS[request.model] else MARKUP
    return MockAnswer(text, model=request.model, usage=(10, len(request.model)))


@pytest.fixture
def llm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with MockLlm(generate_answer) as server:
        server.write_suite(Path("canary"), CASES, model="strong", prices={"input": 1, "output": 5})
        yield server


@pytest.fixture
def run_compare(llm, capsys):
    def run_compare(arguments):
        code = modeltap.main(["canary", "compare", *arguments.split()], standalone_mode=False)
        output = capsys.readouterr().out
        return code, json.loads(output) if "--json" in arguments else output

    return run_compare


def build_rates(gains, losses, ties, tags=()):
    pairs = [(0, 1)] * gains + [(1, 0)] * losses + [(1, 1)] * ties
    return [CaseRates(old, new, tags) for old, new in pairs]


def test_verdict_depends_on_direction_and_runs_are_reused(llm, run_compare):
    code, worse = run_compare("--model strong --model weak --json --prices weak=2,10")
    assert (code, worse["verdict"], worse["tags"]["sums"]["verdict"]) == (1, "WORSE", "WORSE")
    assert worse["regressed"] == [f"c{n}" for n in range(8, 18)]
    costs = [worse[side]["per_answer"]["cost"] for side in ("old", "new")]
    assert costs == pytest.approx([40e-6, 60e-6])
    assert "script" not in json.dumps(worse)

    code, better = run_compare("--model weak --model strong --reuse --json")
    assert (code, better["verdict"], better["improved"]) == (0, "BETTER", worse["regressed"])
    assert better["old"]["per_answer"]["cost"] is None  # the suite's prices are for its own model
    code, output = run_compare(f"--run {worse['old']['run']} --run {worse['new']['run']}")
    assert (code, len(llm.requests)) == (1, 40)
    assert "WORSE: The pass rate went from 90% to 40% on 20 cases" in output
    with Archive(Path("canary/archive.db")) as archive:
        assert archive.list_run_ids() == []  # neither run is `latest`


def test_edited_suite_is_not_reused(llm, run_compare):
    assert run_compare("--model strong --model twin --margin 20")[0] == 0
    llm.write_suite(Path("canary"), CASES, system="Edited")
    assert run_compare("--model strong --model twin --reuse")[0] == 3
    assert len(llm.requests) == 80


def test_report_is_private_and_escapes_answers(run_compare):
    (path := Path("report.html")).touch(mode=0o644)
    run_compare(f"--model strong --model weak --html {path}")
    page = path.read_text()
    assert page.count(r"&lt;script&gt;alert(1)&lt;/script&gt;\x1b[2J") == 10
    assert "<script" not in page
    assert path.stat().st_mode & 0o077 == 0


def test_rejected_requests_are_inconclusive(run_compare):
    code, output = run_compare("--model strong --model other")
    assert code == 3
    assert "other did not answer 20 calls: bad_request (unsupported parameter)" in output


def test_cap_applies_to_both_runs(run_compare):
    code, document = run_compare("--model strong --model twin --max-tokens 2600 --json")
    assert (code, document["old"]["failed"], list(document["new"]["failed"])) == (
        3,
        {},
        ["spending_cap"],
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model a", "give --model OLD --model NEW"),
        ("--model a --model b --prices a=1", "is not like"),
        ("--model a --model b --prices c=1,2", "not a compared model"),
        ("--model a --model b --margin nan", "must be a number"),
        ("--model a --model b --max-calls 39", "needs 40 calls"),
        ("--model a --model b --html canary/suite.yaml", "not an HTML file"),
    ],
)
def test_bad_input_makes_no_call(arguments, message, llm, run_compare):
    with pytest.raises((InputError, click.UsageError), match=message):
        run_compare(arguments)
    assert not llm.requests


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((0, 0, 73), "EQUIVALENT"),
        ((0, 0, 72), "INCONCLUSIVE"),
        ((0, 10, 990), "EQUIVALENT"),  # significant, but within the margin
        ((1, 14, 35), "WORSE"),
        ((14, 1, 35), "BETTER"),
        ((10, 10, 30), "INCONCLUSIVE"),
    ],
)
def test_verdict_follows_the_interval(counts, expected):
    assert judge_cases(build_rates(*counts), 0.05).verdict == expected


def test_worse_tag_overrides_overall_gain():
    judgement = judge_cases(
        build_rates(40, 0, 60, ["prose"]) + build_rates(0, 10, 2, ["json"]), 0.05
    )
    assert (judgement.overall.verdict, judgement.verdict) == ("BETTER", "WORSE")


def test_unanswered_cases_cannot_produce_a_pass_or_a_failure():
    for missing in CaseRates(1, None), CaseRates(None, 0):
        assert judge_cases(build_rates(0, 0, 100) + [missing] * 20, 0.05).verdict == "INCONCLUSIVE"


def test_many_tags_do_not_inflate_the_error_rate():
    rng = random.Random(0)

    def generate_cases():
        return [CaseRates(rng.randrange(2), rng.randrange(2), [str(n % 10)]) for n in range(200)]

    assert Counter(judge_cases(generate_cases(), 0.05).verdict for _ in range(200))["WORSE"] <= 14
