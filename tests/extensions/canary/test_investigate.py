import asyncio
import itertools
import json
import random
import shlex

import pytest
from click.testing import CliRunner

from modeltap.cli import modeltap
from modeltap.evals import runner
from modeltap.evals.archive import Archive
from modeltap.evals.suite import load
from modeltap.extensions.pins import Pin, file
from modeltap.records.errors import InputError
from tests.dialects.bodies import build_completion
from tests.support.calls import JSON, build_chat_request, establish_baseline
from tests.support.llm import MockAnswer, MockError, MockLlm
from tests.support.runs import generate_texts
from tests.support.wire import build_response

CASES = [{"id": f"c{i}", "prompt": f"Question {i}", "tags": "manner"} for i in range(12)]
TOTAL = {"id": "total", "prompt": "Total?", "tags": "sums", "checks": {"contains": "42"}}
TERSE, CHATTY = "{}.", "Certainly! Here it is:\n\n- **{}**"
MARKUP = "<script>alert(1)</script> ![x](http://127.0.0.1/x) | \x1b[2J\n````\n# Heading"


class Harness:
    """A mock provider whose alias initially resolves to m-1, and a suite that targets it."""

    def __init__(self, llm, directory):
        self.llm, self.directory, self.alias = llm, directory, "m-1"
        self.styles = {"m-1": TERSE, "m-2": CHATTY}
        self.responders = {}  # by prompt: a function from the model ID to the answer
        self.seeds = random.Random(0)
        llm.answer = self.generate_answer
        self.write_suite(CASES)

    def generate_answer(self, request):
        model = self.alias if request.model == "alias" else request.model
        if model not in self.styles:
            return MockError(404, "no such model")
        if request.prompt in self.responders:
            return MockAnswer(self.responders[request.prompt](model), model=model)
        style = "{}?!\n\n1. Done" if request.prompt.startswith("List") else self.styles[model]
        return MockAnswer(generate_texts(1, self.seeds.random(), style)[0], model=model)

    def write_suite(self, cases, **overrides):
        self.suite = self.llm.write_suite(
            self.directory, cases, limits={"concurrency": 1}, **overrides
        )

    def run(self, **options):
        with Archive(self.directory / "archive.db") as archive:
            return runner.run_suite(load(self.suite), archive, **options).header.id

    def run_command(self, *arguments):
        arguments = ["canary", *arguments, "--archive", self.directory / "archive.db"]
        return CliRunner().invoke(
            modeltap, list(map(str, arguments)), standalone_mode=False, catch_exceptions=False
        )

    def run_investigation(self, *flags):
        result = self.run_command("investigate", "--suite", self.suite, "--json", *flags)
        return json.loads(result.stdout) | {"exit": result.return_value}


@pytest.fixture
def harness(tmp_path):
    with MockLlm() as llm:
        yield Harness(llm, tmp_path)


def test_model_swap_is_attributed_to_provider_despite_later_runs(harness):
    good = harness.run()
    harness.run(model="m-2")  # a trial
    harness.alias = "m-2"
    harness.run(purpose="finding")
    report = harness.run_investigation()
    assert (report["cause"], report["exit"], report["pin"]) == ("provider", 1, "m-1")
    assert (report["runs"]["archive"], report["changed_fields"]) == (good, ["model that answered"])
    drift = harness.run_command("diff", good, "latest", "--json")
    assert (json.loads(drift.stdout)["verdict"], drift.return_value) == ("DRIFT", 1)


def test_a_change_that_was_pinned_is_accepted(harness):
    harness.run()
    harness.alias = "m-2"
    pin = f"version: 1\nmodel: alias\nresolved_models: [m-2]\nrun: {harness.run()}\n"
    harness.suite.with_suffix(".pin.yaml").write_text(pin)
    report = harness.run_investigation()
    assert (report["cause"], report["exit"]) == ("none", 0)


@pytest.mark.parametrize(("alias", "cause"), [("m-1", "ours"), ("m-2", "both")])
def test_an_edited_prompt_is_ours(harness, alias, cause):
    harness.run()
    harness.alias = alias
    harness.write_suite([case | {"prompt": f"List {case['id']}"} for case in CASES])
    report = harness.run_investigation()
    assert (report["cause"], "prompts" in report["changed_fields"]) == (cause, True)


@pytest.mark.parametrize("state", ["retired", "substituted"])
def test_unavailable_snapshot_costs_one_call(harness, state):
    harness.run()
    harness.alias = "m-2"
    del harness.styles["m-1"]
    if state == "substituted":
        harness.llm.answer = lambda _: MockAnswer(
            generate_texts(1, harness.seeds.random(), CHATTY)[0], model="m-2"
        )
    report = harness.run_investigation()
    assert (report["cause"], report["snapshot"]["state"], report["pin"]) == (
        "provider",
        state,
        None,
    )
    assert [request.model for request in harness.llm.requests].count("m-1") == 1


def test_case_that_never_passed_is_skipped_and_named(harness):
    harness.write_suite([*CASES, TOTAL])
    harness.responders = {"Total?": lambda _: "It is 41."}
    harness.run()
    report = harness.run_investigation()
    assert (report["never_passed"], report["reruns"], report["cause"]) == (["total"], {}, "none")
    assert "Skipped 1 case that never passed: total." in report["summary"]
    assert "reruns" not in report["runs"]


def test_reruns_distinguish_broken_invariant_rewording_and_noise(harness):
    stored = {"id": "policy", "prompt": "Policy?", "tags": "policy"}
    stored["checks"] = {"contains": "You may return it within 30 days"}
    harness.write_suite(
        [*CASES, TOTAL, stored, TOTAL | {"id": "flaky", "prompt": "Again?", "tags": "luck"}]
    )
    harness.styles["m-2"], call_counter = TERSE, itertools.count()
    harness.responders = {
        "Total?": {"m-1": "It is 42.", "m-2": "It is 41."}.get,
        "Policy?": lambda m: f"You {'may' if m == 'm-1' else 'can'} return it within 30 days.",
        "Again?": lambda model: "41" if model == "m-2" and not next(call_counter) else "42",
    }
    harness.run()
    harness.run()
    harness.alias = "m-2"
    report = harness.run_investigation()
    assert report["reruns"]["total"]["today"] == {"passed": 0, "calls": 20}
    assert report["reruns"]["total"]["history"] == {"passed": 2, "calls": 2}
    assert report["reruns"]["flaky"]["reading"] == "noise"
    assert list(report["modes"].items())[:3] == [
        ("sums", {"broken": 1}),
        ("policy", {"stored prose": 1}),
        ("luck", {"flaky or unsure": 1}),
    ]
    assert (report["cause"], report["pin"]) == ("provider", "m-1")


def test_cap_is_shared_by_all_arms_and_gives_unclear_cause(harness):
    harness.write_suite([*CASES, TOTAL])
    harness.responders["Total?"] = lambda _: "42"
    harness.run()
    harness.responders["Total?"] = lambda _: "41"
    harness.llm.requests.clear()
    report = harness.run_investigation("--max-calls", "16")
    assert (len(harness.llm.requests), report["cause"], report["exit"]) == (16, "unclear", 3)
    assert "the cap of 16 calls" in report["summary"]


def test_a_move_to_another_region_is_ours(harness):
    harness.run()
    harness.styles["m-1"] = CHATTY
    harness.write_suite(CASES, region="eu")
    report = harness.run_investigation("--snapshot", "alias")
    assert (report["cause"], "we changed the region" in report["summary"]) == ("ours", True)


def test_cause_is_unclear_when_all_calls_fail(harness):
    harness.run()
    harness.llm.answer = MockError(401)
    report = harness.run_investigation()
    assert (report["cause"], "unauthorized" in report["summary"]) == ("unclear", True)


def test_bad_input_costs_no_call(harness):
    with pytest.raises(InputError, match="no answered run"):
        harness.run_investigation()
    with pytest.raises(InputError, match="not empty"):
        harness.run_investigation("--out", harness.directory)
    assert not harness.llm.requests


def test_evidence_is_complete_and_escaped(harness):
    harness.write_suite([*CASES, TOTAL | {"id": "<b>|total"}])
    harness.responders["Total?"] = {"m-1": "42", "m-2": MARKUP}.get
    harness.run()
    harness.alias, out = "m-2", harness.directory / "out"
    stdout = harness.run_command(
        "investigate", "--suite", harness.suite, "--out", out, "--reruns", 2
    ).stdout
    page, markdown = ((out / f"evidence.{kind}").read_text() for kind in ("html", "md"))
    assert "modeltap pin alias m-1" in stdout
    for text in page, markdown:
        assert "What this does not establish" in text
        assert text.index("request ID req-13") < text.index(
            "Question"
        )  # the most significant example comes first
        assert "\x1b" not in text
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert "<b>|total" not in page + markdown
    assert "`````text\n<script>" in markdown
    raw = json.loads((out / "raw/alias-today.json").read_text())
    assert raw["results"][-1]["answer"]["text"] == MARKUP
    assert not (out / "evidence.html").stat().st_mode & 0o077


async def test_printed_pin_command_reaches_the_relay_or_fails(harness, start_sidecar, state_dir):
    def run_printed_command(*flags):
        stdout = harness.run_command(
            "investigate", "--suite", harness.suite, "--reruns", 2, *flags
        ).stdout
        (line,) = [line for line in stdout.splitlines() if "modeltap pin" in line]
        return CliRunner().invoke(modeltap, shlex.split(line.partition(": modeltap ")[2]))

    def investigate_swap():
        harness.write_suite([*CASES, TOTAL])
        harness.responders["Total?"] = {"m-1": "42", "m-2": "41"}.get
        harness.run()
        harness.alias = "m-2"
        return run_printed_command(), run_printed_command("--pins-file", pins_path)

    pins_path = harness.directory / "another state directory" / "pins.yaml"
    await start_sidecar(harness.llm.url, state_dir=pins_path.parent)
    without_path, with_path = await asyncio.to_thread(investigate_swap)
    assert "no running modeltap uses" in f"{without_path.exception}{without_path.output}"
    assert not state_dir.exists()
    assert (with_path.exit_code, file.read_pins(pins_path)) == (0, {"alias": Pin("m-1")})


async def test_evidence_includes_the_live_incident(harness, sidecar, upstream):
    await establish_baseline(sidecar, upstream)
    body = json.dumps(build_completion("Hello") | {"model": "m-2"}).encode()
    upstream.answer = build_response("200 OK", JSON, "x-request-id: <b>live-1", body=body)
    await sidecar.repeat_request(build_chat_request(), 10)
    await sidecar.wait_for_metric("modeltap_stream_calls_total", 35)
    finding = await sidecar.wait_for_finding("model_id")
    await asyncio.to_thread(harness.run)
    flags = "--url", sidecar.admin_url, "--out", (out := harness.directory / "out"), "--incident"
    with pytest.raises(InputError, match="no incident with this ID"):
        await asyncio.to_thread(harness.run_investigation, *flags, "unknown")
    await asyncio.to_thread(harness.run_investigation, *flags, finding["incident"])
    for name in "evidence.html", "evidence.md":
        text = (out / name).read_text()
        for expected in finding["began"], "from m-1 to m-2", "100.0% of 10", "live-1":
            assert expected in text
        assert "<b>live-1" not in text
