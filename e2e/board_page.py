"""`make e2e-board_page`: the board's page in Chromium. Screenshots go to .cache/board_page."""

import shutil
import sys
import time
from contextlib import closing

from playwright.sync_api import Browser, sync_playwright

from e2e.browser import check_text_visible, open_page
from e2e.components import (
    check_condition,
    create_output_directory,
    find_free_port,
    install_debian_program,
    run_process,
)
from modeltap.extensions.board.report import DAY, HOUR, Statistic
from tests.extensions.board.simulation import (
    BASELINE_VOICE,
    VERBOSE_VOICE,
    BoardSimulation,
    build_report,
)

OUTPUT_DIRECTORY = create_output_directory("board_page")
MARKUP = "<img src=x onerror=alert(1)> & Co"


def simulate_incident_week(world: BoardSimulation) -> None:
    world.admit_observer(MARKUP, named=True)
    cadence = 6 * HOUR
    for run in range(28):
        world.now += cadence
        for observer_index in range(5):
            style = VERBOSE_VOICE if observer_index < 3 and run >= 21 else BASELINE_VOICE
            if observer_index == 3 and run == 27:
                world.send_report(
                    observer_index,
                    build_report(world.now, failures={"rate_limited": 50}, cadence=cadence),
                )
            elif observer_index < 4 or run < 22:
                world.send_report(observer_index, world.sample_report(style, cadence=cadence))
            if observer_index < 3:
                failures = {"overloaded": 25} if run == 9 else {}
                world.send_report(
                    observer_index,
                    world.sample_report(model="small", cadence=cadence, failures=failures),
                )
        world.send_report(0, world.sample_report(model="w" * 128, cadence=cadence))
    counts = {"scheduled": 200, "attempted": 200, "completed": 200}
    noisy = (Statistic(name="refusals", value=0.04, noise=0.03),)
    world.send_report(5, build_report(world.now, source="private", statistics=noisy, **counts))


def check_pages(browser: Browser, url: str) -> None:
    check_text_visible(
        open_page(browser, url, "empty", OUTPUT_DIRECTORY),
        "h1",
        "cannot alert",
        "an empty board shows that it cannot alert",
    )
    with closing(
        BoardSimulation(OUTPUT_DIRECTORY, cases=50, now=time.time() - 7 * DAY - HOUR)
    ) as world:
        simulate_incident_week(world)
    page = open_page(browser, url, "overview", OUTPUT_DIRECTORY)
    check_text_visible(page, "h1", "1 model under alert", "the alert is the headline")
    check_text_visible(
        page, "main", "CANNOT ALERT", "a model with one observer is not called stable"
    )
    check_text_visible(page, "#history", "returned", "the history has an outage that ended")
    check_text_visible(page, "footer", MARKUP, "a name is HTML-escaped")
    check_condition(
        "Organisation 0" not in page.content(), "only organisations that opted in are named"
    )

    page.get_by_role("link", name="large").click()
    page = open_page(browser, page.url, "model", OUTPUT_DIRECTORY)
    check_text_visible(
        page, "#summary", "3 organisations agree", "the model's page says who agrees"
    )
    check_text_visible(
        page, "#feeds", "0 of 50: 50 rate_limited", "a run with no answer is explained"
    )
    check_text_visible(page, "#feeds", "STALE", "a silent observer is stale")
    check_condition(
        page.locator("figure svg path[stroke^='var(--line']").count() == 30, "6 plots, 5 lines"
    )
    for summary in page.locator("summary").all():
        summary.click()
    check_text_visible(page, "#feeds", "0.04 ± 0.03", "a private statistic shows its noise")
    page.screenshot(path=OUTPUT_DIRECTORY / "figures.png", full_page=True)


def main() -> None:
    port = find_free_port()
    url = f"http://127.0.0.1:{port}/"
    command = [
        sys.executable,
        "-m",
        "modeltap",
        "board",
        "--port",
        port,
        "--state-dir",
        OUTPUT_DIRECTORY,
    ]
    with (
        sync_playwright() as playwright,
        run_process(command, OUTPUT_DIRECTORY / "log", f"{url}healthz"),
    ):
        chromium = shutil.which(install_debian_program("chromium", "chromium"))
        check_pages(playwright.chromium.launch(executable_path=chromium), url)
    print(f"Screenshots are in {OUTPUT_DIRECTORY}")


if __name__ == "__main__":
    main()
