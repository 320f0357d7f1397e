"""`modeltap board observe`."""

from pathlib import Path
from typing import Any
lazy import asyncio
lazy import signal

import click
lazy from msgspec.structs import replace

from modeltap.cli.commands.canary import _options
from modeltap.cli.options import NumberRange
lazy from modeltap.config import settings
lazy from modeltap.evals import suite
lazy from modeltap.evals.client import read_api_key
lazy from modeltap.evals.suite import Suite
lazy from modeltap.extensions.board.client import BoardClient
lazy from modeltap.extensions.board.observer import public
lazy from modeltap.extensions.board.observer.feed import ObserverFeed
lazy from modeltap.extensions.board.observer.names import resolve_public_name
lazy from modeltap.extensions.board.observer.privacy import PrivacyMechanism
lazy from modeltap.extensions.board.observer.scheduler import Observer
lazy from modeltap.extensions.board.observer.state import ObserverState
lazy from modeltap.extensions.board.report import normalize_address
lazy from modeltap.util import addresses

HOUR = 3600
ENDPOINT_FLAGS = "api", "endpoint", "key_env"


@click.command()
@click.option("--board", metavar="URL", help="The board to report to. There is no default.")
@click.option("--api", type=click.Choice(["anthropic", "openai"]), help="The endpoint's API.")
@click.option("--model", metavar="NAME", help="The model to call.")
@click.option("--endpoint", metavar="URL", help="The SDK's base URL. [default: the provider's]")
@click.option("--key-env", metavar="VARIABLE", help="The variable that holds the API key.")
@click.option(
    "--as",
    "public_name",
    metavar="PROVIDER/MODEL",
    help="The model's name on the board. Needed for any endpoint but the provider's own.",
)
@click.option(
    "--every-hours",
    type=NumberRange(0, 7 * 24, min_open=True),
    default=6,
    metavar="HOURS",
    help="The cadence. With --once, your scheduler's interval. [default: 6]",
)
@click.option("--once", is_flag=True, help="Run once, send the pending reports, and exit.")
@click.option("--dry-run", is_flag=True, help="Run once, and print the reports without sending.")
@click.option(
    "--private-suite",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Run this canary suite instead of the public one, and report with differential privacy.",
)
@click.option(
    "--epsilon",
    type=NumberRange(0.1, 100),
    default=8,
    metavar="N",
    help="The key's lifetime privacy budget, over all private reports. [default: 8]",
)
@click.option(
    "--runs",
    type=click.IntRange(1, 100_000),
    default=120,
    metavar="N",
    help="The number of reports that share the budget. [default: 120]",
)
@_options.add_limit_options
@click.option("--state-dir", metavar="DIR", help="The state directory used by `join`.")
@click.option("--config", metavar="FILE", help="A YAML file of settings.")
def observe(once: bool, dry_run: bool, **flags: Any) -> int:
    """Run the public suite against a model on a schedule, and send signed reports to a board.

    With --once, exits 0 if the board accepted every report, and 3 if one is refused or pending.

    \b
    modeltap board observe --board https://board.example --api openai --model gpt-4o --dry-run
    """
    config = settings.load_settings(
        {name: flags[name] for name in ("board", "state_dir", "config")}
    )
    if not config.board:
        raise click.UsageError("--board is required: there is no default")
    feed = _build_feed(
        normalize_address(str(addresses.parse_base_url(config.board, "board"))), flags
    )
    state = ObserverState(config.state_dir)
    state.get_key()  # validate both keys at startup, not at the first run
    read_api_key(feed.suite.key_env)

    async def run_observer() -> int:
        observer = Observer(feed, state, BoardClient(feed.board, config.ca_file))
        for signal_number in signal.SIGINT, signal.SIGTERM:
            asyncio.get_running_loop().add_signal_handler(signal_number, observer.stop_event.set)
        if dry_run:
            for body in await observer.preview_reports():
                click.echo(body)
        elif not once:
            await observer.run_until_stopped()
        elif (outcomes := await observer.run_once())["refused"] or outcomes["pending"]:
            return _options.EXIT_INCONCLUSIVE
        return _options.EXIT_OK

    return asyncio.run(run_observer())


def _build_feed(board: str, flags: dict[str, Any]) -> ObserverFeed:
    suite, mechanism = _load_suite(flags), None
    if flags["private_suite"]:
        mechanism = PrivacyMechanism(flags["epsilon"], flags["runs"])
    return ObserverFeed(
        board=board,
        name=resolve_public_name(suite, flags["public_name"]),
        suite=replace(suite, limits=_options.merge_limit_flags(suite, flags)),
        cadence=flags["every_hours"] * HOUR,
        mechanism=mechanism,
    )


def _load_suite(flags: dict[str, Any]) -> Suite:
    model = (flags["model"] or "").strip()
    if flags["private_suite"]:
        if any(flags[name] for name in ENDPOINT_FLAGS):
            raise click.UsageError("--private-suite excludes --api, --endpoint and --key-env")
        loaded = suite.load(flags["private_suite"])
        return replace(loaded, model=model or loaded.model)
    if not (flags["api"] and model):
        raise click.UsageError("--api and --model are required, as in --api openai --model gpt-4o")
    if flags["endpoint"] == "":  # an unset shell variable must not select the default endpoint
        raise click.UsageError("--endpoint is empty: specify a URL or omit the flag")
    return public.build_suite(flags["api"], model, flags["endpoint"] or "", flags["key_env"] or "")
