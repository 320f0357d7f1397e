"""`make e2e-compare`: `canary compare` ranks two sizes of a real model, in both directions."""

import json
import random
import shutil
from pathlib import Path
from typing import Any

import yaml
from playwright.sync_api import sync_playwright

from e2e import smollm
from e2e.browser import check_text_visible, open_page
from e2e.canary import TIMEOUT_SECONDS, run_modeltap, serve_router
from e2e.components import (
    check_condition,
    create_output_directory,
    find_free_port,
    install_debian_program,
)
from e2e.smollm import LARGE, SMALL

CASES_PER_TAG, MAX_TOKENS = 32, 12
NAMES = "Ana", "Ben", "Chloe", "Dev", "Elif", "Femi", "Greta", "Hugo"
OBJECTS = "lamp", "kettle", "bicycle", "guitar", "jacket", "camera", "mirror", "tent"


def generate_cases() -> list[dict[str, Any]]:
    rng, cases = random.Random(0), []
    for index in range(CASES_PER_TAG):
        first, second = rng.randint(11, 49), rng.randint(2, 49)
        names, objects = rng.sample(NAMES, 3), rng.sample(OBJECTS, 3)
        facts = " ".join(f"{n} bought a {o}." for n, o in zip(names, objects, strict=True))
        buyer = index % 3
        tasks = {
            "sums": (f"What is {first} + {second}?", rf"\b{first + second}\b"),
            "differences": (f"What is {first + second} - {second}?", rf"\b{first}\b"),
            "lookup": (f"{facts} Who bought the {objects[buyer]}?", rf"^\W*{names[buyer]}\b"),
        }
        cases += [
            {"id": f"{tag}-{index}", "tags": tag, "prompt": prompt, "checks": {"pattern": pattern}}
            for tag, (prompt, pattern) in tasks.items()
        ]
    return cases


def write_suite(directory: Path, url: str) -> Path:
    suite = {
        "api": "openai",
        "endpoint": f"{url}/v1",
        "model": LARGE,
        "system": "Answer briefly.",
        "parameters": {"max_tokens": MAX_TOKENS, "temperature": 0},
        "limits": {"concurrency": 48, "per_minute": 60_000, "timeout": TIMEOUT_SECONDS},
        "cases": generate_cases(),
    }
    (path := directory / "suite.yaml").write_text(yaml.safe_dump(suite))
    return path


def check_verdict(suite: Path, old: str, new: str, verdict: str, exit_code: int) -> dict[str, Any]:
    arguments = f"--suite={suite}", f"--model={old}", f"--model={new}", "--reuse", "--json"
    result = run_modeltap("canary", "compare", *arguments)
    if not result.stdout:
        raise SystemExit(f"FAIL: canary compare: {result.stderr}")
    document = dict(json.loads(result.stdout))
    print(f"      {document['summary']}", flush=True)
    check_condition(
        (document["verdict"], result.returncode) == (verdict, exit_code),
        f"{old} to {new} is {verdict}, with exit code {exit_code}",
    )
    return document


def check_report(document: dict[str, Any], directory: Path) -> None:
    with sync_playwright() as playwright:
        chromium = shutil.which(install_debian_program("chromium", "chromium"))
        browser = playwright.chromium.launch(executable_path=chromium)
        page = open_page(browser, Path(document["report"]).as_uri(), "report", directory)
        check_text_visible(page, "h1", "WORSE", "the report shows the verdict")
        check_condition(
            page.locator("article").count() == len(document["regressed"]) > 0,
            f"the report shows all {len(document['regressed'])} regressed cases",
        )


def main() -> None:
    directory = create_output_directory("e2e-compare")
    ports = {SMALL: find_free_port(), LARGE: find_free_port()}
    with (
        smollm.serve_model(SMALL, SMALL, ports[SMALL]),
        smollm.serve_model(LARGE, LARGE, ports[LARGE]),
        serve_router(ports) as url,
    ):
        suite = write_suite(directory, url)
        check_verdict(suite, SMALL, LARGE, "BETTER", 0)
    # The servers have stopped, so this direction can only use the archived runs.
    check_report(check_verdict(suite, LARGE, SMALL, "WORSE", 1), directory)


if __name__ == "__main__":
    main()
