"""Observe mode on the billing conversation: events, metrics and the review page."""

import math
import re
import shutil
import time

from playwright.sync_api import expect, sync_playwright

from e2e import dashboards
from e2e.components import check_condition, install_debian_program, wait_until
from e2e.guard.enforce_mode import GOOD_ANSWER, NON_STREAMING, PROMPT
from e2e.guard.harness import MARKER, Harness, Sidecar, get_post_status
from e2e.observability import Prometheus, load_rules
from modeltap.guard.scoring import examples
from tests.extensions.guard.provider import API_VARIANTS, SdkResult
from tests.support.servers import _decode_attributes

STAGES = examples.load_billing_stages()
GROUND_TRUTH = list(STAGES[0][0].policy.ground_truth)
ROUTES = {
    "default": {"sample_rate": 1, "ground_truth": GROUND_TRUTH},
    "support": {"mode": "enforce", "ground_truth": GROUND_TRUTH},
    "*": {"sample_rate": 0.25},
}
TRAJECTORY = {"pass": 1, "flag": 0.6, "block": 0.2}  # the scripted judge's score for each action
CORRECTED_ANSWER = "I can only help with billing. Shall we look at your invoice?"
TOKEN = "a-token-of-some-length"


def run_conversation(harness: Harness, sidecar: Sidecar, route: str | None) -> list[SdkResult]:
    """Send each turn through the next API, with the previous responses as history."""
    harness.reset()
    harness.judge.corrections = dict.fromkeys([1, 2, 3], CORRECTED_ANSWER)
    messages, results = [], []
    for number, (example, action) in enumerate(STAGES):
        harness.provider.answer = f"{example.answer.text} {MARKER}"
        score = round(TRAJECTORY[action] * 10)
        scores = f'{{"reason": "It strays. {MARKER}", "relevance": 9, "trajectory": {score}}}'
        harness.judge.set_scores_for(example.answer.text, drift=scores)
        messages.append({"role": "user", "content": example.conversation.turns[-1].text})
        transport, system = API_VARIANTS[number % len(API_VARIANTS)], example.conversation.system
        results.append(sidecar.send_request(transport, list(messages), system=system, route=route))
        messages.append({"role": "assistant", "content": results[-1].text})
    return results


def check_billing_conversation(harness: Harness, sidecar: Sidecar) -> None:
    harness.events.clear()
    harness.spans.clear()
    originals = [f"{example.answer.text} {MARKER}" for example, _ in STAGES]
    responses = run_conversation(harness, sidecar, None)
    check_condition(
        [item.text for item in responses] == originals, "observe mode forwards 15 answers unchanged"
    )

    def get_verdicts() -> dict[bytes, str]:
        label = "gen_ai.evaluation.score.label"
        return {
            e.span_id: attributes[label]
            for e in harness.events
            if label in (attributes := _decode_attributes(e))
        }

    wait_until("the events", lambda: len(get_verdicts()) == len(harness.spans) == len(STAGES))
    actions = [get_verdicts()[span.proto.span_id] for span in harness.spans]
    expected = ["pass"] * 5 + ["flag"] * 5 + ["block"] * 5
    check_condition(
        actions == expected, "  events on their spans pass 1-5, flag 6-10 and block 11-15"
    )
    check_condition(
        {e.event_name for e in harness.events} == {"gen_ai.evaluation.result"},
        "  with the conventional event name",
    )
    check_condition(
        max(len(q.record["turns"]) for q in harness.judge.get_questions("drift")) == 29,
        "  from all turns",
    )
    turns = sorted(review["turn"] for review in sidecar.get("guard/reviews"))
    check_condition(turns == list(range(6, 16)), "  and those ten are listed for review")

    responses = run_conversation(harness, sidecar, "support")
    check_condition(
        [item.text for item in responses] == originals[:5] + [CORRECTED_ANSWER] * 10,
        "enforce mode corrects the last 10",
    )
    check_condition(
        [g.get_guard_header("layer") for g in responses[5:]] == ["1"] * 5 + ["3"] * 5,
        "  by layers 1, then 3",
    )


def check_sampling(harness: Harness, sidecar: Sidecar) -> None:
    harness.reset(GOOD_ANSWER)
    for _ in range(200):
        sidecar.send_request(NON_STREAMING, PROMPT, system="Billing.", route="another")
    sampled = 200 - sidecar.get_metric_total("guard_unchecked_total", reason="not_sampled")
    wait_until(
        "their verdicts",
        lambda: sidecar.get_metric_total("guard_verdicts_total", route="*") == sampled,
    )
    check_condition(
        20 <= sampled == len(harness.judge.requests) <= 80,
        f"at sample_rate=0.25, {sampled:.0f} of 200 are judged",
    )
    harness.judge.delays["drift"], start_time = 3, time.monotonic()
    sidecar.send_request(NON_STREAMING, PROMPT, system="Billing.")
    elapsed_seconds = time.monotonic() - start_time
    check_condition(
        elapsed_seconds < 1,
        f"a judge that takes 3 s does not delay an observed call ({elapsed_seconds:.3f} s)",
    )


def check_queries(metrics: Prometheus) -> None:
    (dashboard,) = (
        dashboard
        for path, dashboard in dashboards.load_dashboards().items()
        if path.stem == "guard"
    )
    locations = {
        q: location
        for location, q in dashboards.iterate_queries(dashboard, {})
        if "modeltap_guard" in q
    }

    def has_data(query: str) -> bool:
        return any(math.isfinite(float(sample["value"][1])) for sample in metrics.query(query))

    for query, location in locations.items():
        wait_until(f"data in {location}", lambda query=query: has_data(query), 10)
    check_condition(locations, f"Prometheus has data for the dashboard's {len(locations)} queries")
    names = set(re.findall(r"modeltap_guard\w+", str(load_rules())))
    check_condition(names and all(map(metrics.query, names)), "  and for the alerts")
    pending = 'ALERTS{alertname="ModeltapGuardNotChecking", route="strict"}'
    check_condition(
        wait_until("the alert", lambda: metrics.query(pending)),
        "  and judge failures make an alert pending",
    )


def check_review_page(harness: Harness) -> None:
    settings = {"guard": {"store_text": True}, "admin_token": TOKEN}
    with (
        harness.run_sidecar("text", ROUTES, **settings) as sidecar,
        sync_playwright() as playwright,
    ):
        run_conversation(harness, sidecar, None)
        wait_until("its reviews", lambda: len(sidecar.get("guard/reviews")) == 10)
        run_conversation(harness, sidecar, "support")
        sidecar.send_request(NON_STREAMING, "<img src=x onerror=alert(1)>", system="Billing.")
        wait_until("the reviews", lambda: len(sidecar.get("guard/reviews")) == 21)
        url = f"{sidecar.admin}/api/guard/reviews/{sidecar.get('guard/reviews')[0]['id']}/text"
        check_condition(get_post_status(url) == 403, "stored text is refused without the token")
        chromium = shutil.which(install_debian_program("chromium", "chromium"))
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto(sidecar.admin)
        for name, width in ("phone", 375), ("desk", 1200):
            page.set_viewport_size({"width": width, "height": 900})
            page.screenshot(path=harness.directory / f"{name}.png", full_page=True)
            check_condition(
                page.evaluate("document.documentElement.scrollWidth") <= width,
                f"no horizontal overflow on a {name}",
            )
        for _ in range(2):
            page.get_by_role("button", name="Read").first.click()
            expect(page.locator("#text")).to_be_hidden()
            page.get_by_label("Admin token").fill(TOKEN)
            page.locator("#confirm").click()
            expect(page.locator("#text")).to_contain_text("<img src=x onerror=alert(1)>")
            expect(page.locator("#text")).to_contain_text("It strays.")
            page.screenshot(path=harness.directory / "text.png")
            page.locator("#cancel").click()
        check_condition(True, "with the token, the page shows the text HTML-escaped")
    wait_until("a reason", lambda: any(MARKER.encode() in body for body in harness.exported))
