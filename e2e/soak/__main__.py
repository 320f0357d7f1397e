"""Run the scenarios in CONTRIBUTING.md#endurance. Logs and state are written to .cache/soak."""

import argparse
import asyncio
import time
from contextlib import AsyncExitStack
from random import Random

import uvloop

from e2e.components import create_output_directory
from e2e.soak import bombs, disks, kills, load, markers
from e2e.soak.harness import Harness

SCENARIOS = {"markers": markers, "bombs": bombs, "disks": disks, "kills": kills, "load": load}
BASE_TIMEOUT_SECONDS, TIMEOUT_SECONDS_PER_CALL = 1200, 0.02  # a scenario that hangs fails


async def run_scenario(name: str, options: argparse.Namespace) -> None:
    seconds = BASE_TIMEOUT_SECONDS + options.calls * TIMEOUT_SECONDS_PER_CALL
    async with asyncio.timeout(seconds), AsyncExitStack() as stack:
        harness = Harness(
            stack, create_output_directory(f"soak/{name}"), Random(options.seed), options.calls
        )
        await stack.enter_async_context(harness.provider.serve_connections())
        await SCENARIOS[name].run(harness)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m e2e.soak")
    parser.add_argument("--only", choices=SCENARIOS, action="append", help="may be repeated")
    parser.add_argument(
        "--calls", type=int, default=1_000_000, help="number of calls in the `load` scenario"
    )
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.calls < load.MIN_CALLS:
        parser.error(f"--calls must be at least {load.MIN_CALLS}, or the outages do not fit")
    for name in options.only or SCENARIOS:
        print(f"--- {name}", flush=True)
        start_time = time.monotonic()
        uvloop.run(run_scenario(name, options))
        print(f"      took {time.monotonic() - start_time:.0f} s", flush=True)


if __name__ == "__main__":
    main()
