"""SIGKILL while findings are raised. Every reported finding must survive the restart."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import suppress
from http.client import HTTPException
from itertools import count

from e2e.components import check_condition
from e2e.soak.calls import build_repointed_calls
from e2e.soak.endpoints import RelayMismatchError
from e2e.soak.harness import Harness, ModeltapProcess, wait_until

FINDING_LOG_PATTERN = re.compile(r"model_id finding (\w+)")
KILLS_OF_SERVE, KILLS_OF_HUB = 12, 4


async def run(harness: Harness) -> None:
    models = (f"model-{number}" for number in count())
    standalone = harness.create_standalone_sidecar("serve")
    await _check_repeated_kills(harness, standalone, standalone, models, KILLS_OF_SERVE)
    hub = harness.create_hub()
    sidecar = harness.create_hub_sidecar(hub.url)
    await sidecar.start()
    await _check_repeated_kills(harness, hub, sidecar, models, KILLS_OF_HUB)


async def _check_repeated_kills(
    harness: Harness,
    target: ModeltapProcess,
    sidecar: ModeltapProcess,
    models: Iterator[str],
    kills: int,
) -> None:
    reported_ids: set[str] = set()

    async def raise_findings() -> None:
        with suppress(
            *(OSError, RelayMismatchError) * (sidecar is target)
        ):  # killing the hub must fail no call
            while True:
                await harness.send_calls(sidecar, build_repointed_calls(next(models)))
                await asyncio.sleep(0.1)

    async def poll_findings() -> None:
        with suppress(OSError, HTTPException):
            while True:
                reported_ids.update(finding["id"] for finding in await target.get_findings())
                await asyncio.sleep(0.02)

    await target.start()
    for iteration in range(kills):
        tasks = [
            asyncio.create_task(coroutine_function())
            for coroutine_function in (raise_findings, poll_findings)
        ]
        before = len(reported_ids)
        await wait_until("a new finding", lambda n=before: asyncio.sleep(0, len(reported_ids) > n))
        await asyncio.sleep(harness.random.uniform(0, 1.5))
        if iteration % 2:  # the worst case, which random timing would rarely hit
            target.on_output = lambda output: (
                FINDING_LOG_PATTERN.search(output.decode()) and _send_sigkill(target)
            )
            await target.wait_for_exit()
            target.on_output = lambda output: None
        await target.kill_process()
        for task in tasks:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
        reported_ids.update(FINDING_LOG_PATTERN.findall(target.log.read_text()))
        await target.start()
        restored_findings = await target.get_findings()
        if lost := reported_ids - {
            finding["id"] for finding in restored_findings if finding["status"] == "open"
        }:
            raise SystemExit(
                f"FAIL: kill {iteration + 1} of {target.log.stem} lost findings {lost}"
            )
    name = target.log.stem
    check_condition(
        len(reported_ids) >= kills,
        f"{kills} kills of {name} lost none of {len(reported_ids)} findings",
    )
    check_condition(
        len({f["model"] for f in restored_findings}) == len(restored_findings),
        "and none was raised twice",
    )
    check_condition(
        not list((harness.directory / name).glob("damaged-*")), "and the state is undamaged"
    )
    await target.stop()


def _send_sigkill(target: ModeltapProcess) -> None:
    with suppress(ProcessLookupError):
        target.process.kill()
