"""`make e2e-incident`: one incident, from a swap to its `closed` event, with no Prometheus."""

import html
import json
import os
import re
import shlex
import subprocess
import sys
import time
import urllib.request
from collections.abc import Generator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

from e2e.components import (
    check_condition,
    create_output_directory,
    fetch_text,
    find_free_port,
    run_process,
    wait_until,
)
from e2e.observability import Handler, serve_handler
from e2e.provider import Alias, serve_provider
from modeltap.pipeline.persistent_monitor import CHECKPOINT_SECONDS

ALIAS, SERVICE = "helpdesk", "checkout"
OLD_SNAPSHOT, NEW_SNAPSHOT = "helpdesk-2025-01-01", "helpdesk-2025-06-01"
URL_SECRET = "s3cr3t-path"
MAX_FIRST_RETRY_SECONDS = 30


@dataclass
class Receiver:
    url: str = ""
    is_available: bool = False
    rejected: list[dict[str, Any]] = field(default_factory=list)
    delivered: list[dict[str, Any]] = field(default_factory=list)

    @property
    def event_types(self) -> list[str]:
        return [event["event"] for event in self.delivered]


@contextmanager
def serve_receiver() -> Generator[Receiver]:
    receiver = Receiver()

    class Webhook(Handler):
        def do_POST(self) -> None:  # noqa: N802
            event, is_available = json.loads(self.read()), receiver.is_available
            (receiver.delivered if is_available else receiver.rejected).append(event)
            self.send_body(status=200 if is_available else 503)

    with serve_handler(Webhook) as url:
        receiver.url = f"{url}/{URL_SECRET}"
        yield receiver


class Sidecar:
    def __init__(self, directory: Path, provider_url: str, webhook_url: str) -> None:
        port, admin_port = find_free_port(), find_free_port()
        self.url, self.admin_url = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{admin_port}"
        self.log, self.state_directory = directory / "modeltap.log", directory / "state"
        self._flags = ["--state-dir", self.state_directory, "--upstream", provider_url]
        self._flags += ["--port", port, "--admin-port", admin_port, "--notify", webhook_url]
        self._seeds = count()

    @contextmanager
    def run_until_killed(self) -> Generator[None]:
        argv = [sys.executable, "-m", "modeltap", "serve", *self._flags]
        environment = os.environ | {"OTEL_SERVICE_NAME": SERVICE}
        with run_process(argv, self.log, f"{self.admin_url}/readyz", environment) as process:
            yield
            process.kill()

    def send_calls(self, call_count: int) -> None:
        for _ in range(call_count):
            seed = next(self._seeds)
            body = {
                "model": ALIAS,
                "stream": False,
                "messages": [{"role": "user", "content": f"Question {seed}"}],
                "metadata": {"seed": seed, "topic": "billing"},
            }
            request = urllib.request.Request(
                f"{self.url}/v1/chat/completions",
                json.dumps(body).encode(),
                {"content-type": "application/json"},
            )
            with suppress(HTTPError):  # the provider fails a few calls
                fetch_text(request)

    def count_analysed_calls(self) -> int:
        return json.loads(fetch_text(f"{self.admin_url}/api/streams"))[0]["calls"]


def check_outage(sidecar: Sidecar, receiver: Receiver, alias: Alias) -> None:
    sidecar.send_calls(40)
    alias.model_id = NEW_SNAPSHOT
    sidecar.send_calls(15)
    wait_until("the first attempt", lambda: receiver.rejected)
    wait_until("the first retry", lambda: receiver.rejected[1:], MAX_FIRST_RETRY_SECONDS)
    check_condition(
        "HTTP status 503" in fetch_text(sidecar.admin_url),
        "the receiver is down: the event is retried, and the status page shows the failure",
    )


def check_opened_event(sidecar: Sidecar, receiver: Receiver) -> dict[str, Any]:
    opened = wait_until("the event", lambda: receiver.delivered)[0]
    check_condition(
        all(attempt == opened for attempt in receiver.rejected),
        "after kill -9, the same event is delivered with the same ID",
    )
    check_condition(
        (opened["event"], opened["pages"], opened["streams"][0]["service"])
        == ("opened", True, SERVICE)
        and NEW_SNAPSHOT in opened["summary"]
        and f"modeltap pin {ALIAS} {OLD_SNAPSHOT}" in opened["next_step"],
        "it says what changed, whom it affects and the next step",
    )
    check_condition(
        opened["url"] == f"{sidecar.admin_url}/?incident={opened['incident']}"
        and NEW_SNAPSHOT in fetch_text(opened["url"]),
        "its link opens a page that shows the change",
    )
    return opened


def fetch_page_text(url: str) -> str:
    main = fetch_text(url).partition("<main")[2].partition("</main>")[0]
    return html.unescape(re.sub(r"<[^>]*>", "", main))


def fetch_figures(url: str) -> list[str]:
    return re.findall(r"<figure>.*?</figure>", fetch_text(url), re.DOTALL)


def run_page_command(url: str, name: str) -> None:
    """Run the `modeltap NAME` command exactly as the page at `url` shows it."""
    (command,) = re.findall(f"modeltap {name} .*", fetch_page_text(url))
    argv = [sys.executable, "-m", *shlex.split(command)]
    subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)


def check_pin(sidecar: Sidecar, receiver: Receiver, url: str) -> None:
    expected_count = sidecar.count_analysed_calls() + 30
    sidecar.send_calls(15)
    run_page_command(url, "pin")
    sidecar.send_calls(15)
    wait_until("the calls' analysis", lambda: sidecar.count_analysed_calls() == expected_count)
    wait_until("the updated event", lambda: "updated" in receiver.event_types)
    text = fetch_page_text(url)
    check_condition(
        "mitigated by a pin" in text and re.search(rf"All calls now go to\s+{OLD_SNAPSHOT}", text),
        "the page's pin command sends the calls to the previous snapshot",
    )


def check_closed_page(url: str, expected_figures: list[str]) -> None:
    text = " ".join(fetch_page_text(url).split())
    expected_parts = (
        f"Closed: {ALIAS} changed, and the change was accepted",
        f"Answered before by{OLD_SNAPSHOT} Answered since by{NEW_SNAPSHOT}",
        f"Pinned to {OLD_SNAPSHOT}",
    )
    check_condition(
        all(part in text for part in expected_parts),
        "after a restart, the link shows how the incident closed, its model IDs and its timeline",
    )
    check_condition(
        fetch_figures(url) == expected_figures and "<circle" in expected_figures[0],
        f"and the same {len(expected_figures)} plots as while it was open",
    )


def check_accept(receiver: Receiver, opened: dict[str, Any]) -> None:
    run_page_command(opened["url"], "accept")
    wait_until("the closed event", lambda: "closed" in receiver.event_types)
    closed = receiver.delivered[-1]
    check_condition(
        (closed["incident"], closed["outcome"]) == (opened["incident"], "accepted"),
        "accepting closes the incident",
    )


def main() -> None:
    directory, alias = create_output_directory("e2e-incident"), Alias(OLD_SNAPSHOT)
    aliases = {ALIAS: alias, OLD_SNAPSHOT: Alias(OLD_SNAPSHOT)}
    with serve_provider(aliases) as provider_url, serve_receiver() as receiver:
        sidecar = Sidecar(directory, provider_url, receiver.url)
        with sidecar.run_until_killed():
            check_outage(sidecar, receiver, alias)
        with sidecar.run_until_killed():
            receiver.is_available = True
            opened = check_opened_event(sidecar, receiver)
            check_pin(sidecar, receiver, opened["url"])
            figures = fetch_figures(opened["url"])
            check_accept(receiver, opened)
            time.sleep(2 * CHECKPOINT_SECONDS)  # the next checkpoint records the delivery
        with sidecar.run_until_killed():
            sidecar.send_calls(15)
            time.sleep(2 * CHECKPOINT_SECONDS)  # a duplicate would arrive meanwhile
            check_closed_page(opened["url"], figures)
    check_condition(
        receiver.event_types == ["opened", "updated", "closed"],
        f"after another restart, one event of each type was delivered: {receiver.event_types}",
    )
    paths = [sidecar.log, *filter(Path.is_file, sidecar.state_directory.rglob("*"))]
    check_condition(
        not any(URL_SECRET.encode() in path.read_bytes() for path in paths),
        "the webhook's URL is in no log or state file",
    )


if __name__ == "__main__":
    main()
