"""`make e2e-page`: every state of the status page in Chromium. Screenshots go to .cache/page."""

import asyncio
import os
import re
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Generator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from aiohttp import web
from playwright.sync_api import Browser, Page, sync_playwright

from e2e import browser as browsing
from e2e.browser import check_text_visible
from e2e.components import (
    check_condition,
    create_output_directory,
    install_debian_program,
    run_process,
    wait_until_ready,
)
from modeltap.config.settings import Settings
from modeltap.extensions.admin.page.time_range import format_query_time
from modeltap.pipeline.store import Store
from modeltap.replay.command import run_replay
from tests.extensions.admin.fleet import Fleet
from tests.replay.logs import build_model_id_change, format_jsonl
from tests.support.traffic import CHATTY, TERSE

OUTPUT_DIRECTORY = create_output_directory("page")
TOKEN = "a-token-of-some-length"
REFRESH_MS = 10_000
README_CLIP = {"width": 1200, "height": 1156}  # the region in docs/status-page.png

open_page = partial(browsing.open_page, directory=OUTPUT_DIRECTORY)


@contextmanager
def serve_in_thread(app: web.Application) -> Generator[str]:
    loop, runner = asyncio.new_event_loop(), web.AppRunner(app, shutdown_timeout=1)
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def run_on_loop(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    run_on_loop(runner.setup())
    run_on_loop(web.TCPSite(runner, "127.0.0.1", 0).start())
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/"
    finally:
        run_on_loop(runner.cleanup())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


def click_button(page: Page, name: str, within: str = "main") -> None:
    page.locator(within).get_by_role("button", name=name).first.click()


def confirm_action(page: Page, name: str, **fields: str) -> None:
    click_button(page, name)
    for field, value in fields.items():
        page.locator(f"dialog [name={field}]").fill(value)
    click_button(page, name, "dialog")
    page.locator("dialog").wait_for(state="hidden")


def check_incident_actions(page: Page) -> None:
    confirm_action(page, "Acknowledge", actor="primary on-call")
    check_text_visible(page, ".verdict", "acknowledged by primary on-call", "it is acknowledged")
    confirm_action(page, "Add a note", text="<b>Asked</b> support", link="https://example.com/1")
    check_text_visible(page, "#timeline", "<b>Asked</b> support", "a note is shown as text")
    confirm_action(page, "Pin")
    check_text_visible(page, "#timeline", "Pinned to helpdesk-2", "the button sets a pin")
    plot_count = page.locator("figure svg").count()
    confirm_action(page, "Accept all 2")
    check_text_visible(page, "h1", "Closed", "accepting closes the incident")
    check_condition(page.locator("figure svg").count() == plot_count > 2, "it keeps its plots")
    page.screenshot(path=OUTPUT_DIRECTORY / "demo-closed.png", full_page=True)
    confirm_action(page, "Undo accept")
    check_text_visible(page, "h1", "has changed", "undoing the accept reopens it")


def check_demo_page(browser: Browser) -> None:
    log, command = (
        OUTPUT_DIRECTORY / "demo.log",
        [sys.executable, "-m", "modeltap", "demo", "--keep"],
    )
    with run_process(command, log, env=os.environ | {"PYTHONUNBUFFERED": "1"}) as demo:
        url = wait_until_ready(
            demo, log, lambda: re.search(r"page is at (\S+)", log.read_text()), 180
        )[1]
        page = open_page(browser, url, "demo")
        page.screenshot(
            path=OUTPUT_DIRECTORY / "readme.png",
            full_page=True,
            clip={"x": 0, "y": 0, **README_CLIP},
        )
        check_text_visible(
            page, "h1", "helpdesk-latest has changed", "the demo's page shows the swap"
        )
        check_text_visible(
            page, ".steps", "modeltap pin helpdesk-latest helpdesk-2", "it offers a pin"
        )
        link = page.locator("#incidents h3 a").get_attribute("href")
        stream_link = page.locator("#streams a").get_attribute("href")
        open_page(browser, f"{url}{stream_link}", "demo-stream")
        check_incident_actions(open_page(browser, f"{url}{link}", "demo-incident"))
        click_button(page, "Accept all 2")
        click_button(page, "Accept all 2", "dialog")
        check_text_visible(page, "#closed-incidents", "accepted", "accepting closes its findings")
        check_text_visible(page, "h1", "No change found", "and the headline is updated")
        demo.send_signal(signal.SIGINT)
        check_condition(demo.wait(30) == 0, "Ctrl-C ends the demo with 0")
        page.clock.fast_forward(REFRESH_MS)
        check_text_visible(page, "#offline", "not answering", "a failed refresh is reported")
        page.screenshot(path=OUTPUT_DIRECTORY / "offline.png")


def check_states_without_findings(browser: Browser) -> None:
    for name, calls, minutes, headline in [
        ("empty", 0, (1, 0), "Nothing is being watched"),
        ("learning", 25, (9, 0), "Too early to tell"),
        ("stale", 80, (200, 190), "Nothing is being watched"),
        ("well", 80, (9, 0), "No change found"),
    ]:
        fleet = Fleet().send_calls("shop", "alias", "m-1", calls, minutes)
        with serve_in_thread(fleet.build_application()) as url:
            check_text_visible(
                page := open_page(browser, url, name), "h1", headline, f"{name}: {headline}"
            )
            if name == "well":
                fleet.repoint_alias("mail")
                page.clock.fast_forward(REFRESH_MS)
                check_text_visible(
                    page, "h1", "alias has changed", "a new incident appears without a reload"
                )


def simulate_incidents() -> Fleet:
    fleet, large = Fleet(), ("large-latest", "large-2026-03-01")
    for service in "checkout", "search", "support":
        fleet.send_calls(service, *large, 260, (900, 180), errors=0.01)
    for service in "checkout", "search", "support":
        fleet.send_calls(service, *large, 130, (180, 0), CHATTY, errors=0.01)
    fleet.send_calls("mail", "small", "small-1", 200, (600, 90))
    fleet.send_calls("mail", "small", "small-1", 100, (90, 0), seconds=3)
    fleet.repoint_alias("triage", "mini")
    fleet.monitor.accept_finding(
        fleet.monitor.get_findings()[0].id, fleet.monitor.get_findings()[0].updated
    )
    fleet.send_calls("nightly", "small", "small-1", 70, (700, 650))
    return fleet.send_calls("<img src=x onerror=alert(1)>", "w" * 120, "<b>id</b>", 9, (9, 0))


def check_acceptance(browser: Browser) -> None:
    fleet = simulate_incidents()
    with serve_in_thread(fleet.build_application(loopback=False)) as url:
        click_button(page := open_page(browser, url, "night"), "Accept")
        check_text_visible(
            page, "dialog", "Nothing can be changed from here", "off loopback it needs a token"
        )
        check_condition(not page.locator("main img").count(), "names are HTML-escaped")
        other = page.locator("#others a[href*=finding]").first.get_attribute("href")
        check_text_visible(
            open_page(browser, f"{url}{other}", "finding"), "article", "calls in", "it has plots"
        )
    with serve_in_thread(fleet.build_application(token=TOKEN, loopback=False)) as url:
        page = open_page(browser, url, "token")
        open_page(browser, url + page.locator("#incidents h3 a").get_attribute("href"), "incident")
        page.locator("summary").click()
        click_button(page, "Accept all")
        page.get_by_label("Admin token").fill(TOKEN[:7])
        fleet.send_calls("newcomer", "small", "small-1", 1, (1, 0))
        page.clock.fast_forward(REFRESH_MS)
        check_text_visible(page, "#streams", "newcomer", "the page refreshes behind the dialog")
        check_condition(
            page.get_by_label("Admin token").input_value() == TOKEN[:7],
            "a refresh preserves partial input",
        )
        check_condition(
            page.locator("details[open]").count() == 1, "a refresh preserves expanded details"
        )
        page.keyboard.press("Enter")
        check_text_visible(
            page, "#refusal", "not the admin token", "a wrong token shows an error message"
        )
        page.screenshot(path=OUTPUT_DIRECTORY / "refused.png")
        page.get_by_label("Admin token").fill(TOKEN)
        page.keyboard.press("Enter")
        check_text_visible(
            page, "h1", "Speed or errors", "the correct token accepts only that incident"
        )


def simulate_weeks(store: Store) -> Fleet:
    """A deploy, an outage, a swap that is reverted, one that is pinned, and one that is open."""
    fleet, day = Fleet(store), 24 * 60
    edited = {"system": "Help the customer, and name the order that they ask about."}
    march = {"response_model": "large-2026-03-01", "fingerprint": "fp_3a91", "backend": "host=east"}
    september = march | {"response_model": "large-2026-09-15", "fingerprint": "fp_c07e"}
    for start, end, options in [
        (33, 25, march),
        (25, 21, march | edited),
        (21, 20.5, march | edited | {"errors": 0.4, "seconds": 3}),
        (20.5, 17, march | edited),
        (17, 15, march | edited | {"style": TERSE}),
        (15, 10, march | edited),
        (10, 9, september | edited | {"style": CHATTY}),
        (9, 7, march | edited | {"pinned_to": "large-2026-03-01"}),
        (7, 1, september | edited | {"style": CHATTY}),
        (1, 0, september | edited | {"style": TERSE, "backend": "host=west"}),
    ]:
        if start == 7:
            fleet.accept_findings(start * day, "primary on-call")
        calls, minutes = int(200 * (start - end)), (start * day, end * day)
        fleet.send_calls("checkout", "large-latest", calls=calls, minutes=minutes, **options)
    return fleet


def check_weeks_of_history(browser: Browser) -> None:
    with tempfile.TemporaryDirectory() as directory, closing(Store(Path(directory))) as store:
        fleet = simulate_weeks(store)
        with serve_in_thread(fleet.build_application()) as url:
            overview = open_page(browser, url, "weeks")
            stream_link = overview.locator("#streams a").get_attribute("href")
            page = open_page(browser, f"{url}{stream_link}", "stream")
            for text in "large-2026-09-15", "fp_3a91", "host=west", "Deploys", "Pins", "529":
                check_text_visible(page, ".chart", text, f"the history shows {text}")
            check_keyboard_use(page, fleet)
            page.get_by_role("link", name="24h").click()
            check_text_visible(page, "[aria-current]", "24h", "a preset selects a time range")
            check_condition("fp_3a91" not in page.inner_text(".chart"), "older calls are not shown")
            page.screenshot(path=OUTPUT_DIRECTORY / "stream-24h.png", full_page=True)
            link = overview.locator("#closed-incidents a").last.get_attribute("href")
            page = open_page(browser, f"{url}{link}", "reverted")
            check_text_visible(page, "h1", "was reverted", "an old incident says how it closed")
            check_text_visible(page, "#evidence", "Ended", "and when the change ended")
            page.goto(f"{url}{stream_link}")
            page.get_by_label("From").fill(format_query_time(fleet.now - 26 * 86400))
            page.get_by_label("to", exact=True).fill(format_query_time(fleet.now - 24 * 86400))
            click_button(page, "Show")
            check_text_visible(page, "#events", "Deploy", "the form selects any time range")
            check_condition(page.locator("#events li").count() == 1, "with only its events")


def check_keyboard_use(page: Page, fleet: Fleet) -> None:
    page.locator(".chart").focus()
    page.keyboard.press("ArrowRight")
    check_text_visible(page, ".axis", "UTC", "an arrow key selects a time")
    focused = page.locator("#events a").last.element_handle()
    focused.focus()
    fleet.send_calls("checkout", "large-latest", "large-next", 20, (1, 0))
    page.clock.fast_forward(REFRESH_MS)
    check_text_visible(page, "#events", "large-next", "a refresh adds the new events")
    check_condition(
        focused.evaluate("link => link === document.activeElement"), "and preserves the focus"
    )
    check_text_visible(page, ".axis", "UTC", "and the selected time")


def check_replay_report(browser: Browser) -> None:
    log, report = OUTPUT_DIRECTORY / "calls.jsonl", OUTPUT_DIRECTORY / "report.html"
    rows = build_model_id_change(40, model="large-latest", service="checkout")
    log.write_text(format_jsonl(rows))
    run_replay([str(log)], Settings(), as_json=False, html=str(report))
    page = open_page(browser, report.as_uri(), "replay")
    page.set_viewport_size(browsing.PHONE_VIEWPORT)
    check_condition(
        page.evaluate(
            "[...document.querySelectorAll('.card')].every(c => c.scrollWidth <= c.clientWidth)"
        ),
        "the replay report's tables fit a phone",
    )


def main() -> None:
    with sync_playwright() as playwright:
        chromium = shutil.which(install_debian_program("chromium", "chromium"))
        browser = playwright.chromium.launch(executable_path=chromium)
        for run_scenario in (
            check_weeks_of_history,
            check_replay_report,
            check_states_without_findings,
            check_acceptance,
            check_demo_page,
        ):
            run_scenario(browser)
    print(f"Screenshots are in {OUTPUT_DIRECTORY}")


if __name__ == "__main__":
    main()
