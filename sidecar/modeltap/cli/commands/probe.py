"""`modeltap probe`."""

from pathlib import Path
from typing import Any
lazy import asyncio

import click
lazy import msgspec

from modeltap.cli.commands.canary import _options
from modeltap.cli.options import NumberRange
lazy from modeltap.config import settings
lazy from modeltap.evals.probe.archive import FILE_NAME, ProbeArchive
lazy from modeltap.evals.probe.rounds import run_round
lazy from modeltap.evals.probe.target import build_target
lazy from modeltap.evals.suite import Prices
lazy from modeltap.util.text import escape_unprintable, format_count

EXIT_CODES = {"stable": _options.EXIT_OK, "changed": _options.EXIT_CHANGED}


@click.command()
@click.option("--api", type=click.Choice(["openai", "anthropic"]), required=True)
@click.option("--endpoint", default="", metavar="URL", help="[default: the provider's]")
@click.option("--model", required=True, metavar="NAME")
@click.option(
    "--key-env",
    default="",
    metavar="VARIABLE",
    help="The variable that holds the key. [default: the provider's, for its own endpoint only]",
)
@click.option(
    "--archive",
    "archive_path",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The archive of rounds. [default: probes.db in the state directory]",
)
@click.option("--accept", is_flag=True, help="Start a new baseline with this round.")
@click.option(
    "--prices",
    type=NumberRange(0, 1e9),
    nargs=2,
    metavar="INPUT OUTPUT",
    help="Prices per million tokens.",
)
@_options.add_limit_options
@_options.json_option
def probe(archive_path: Path | None, accept: bool, as_json: bool, **flags: Any) -> int:
    """Run one round of one-token calls, and compare it with the earlier rounds.

    It needs no suite. Exits 1 for a change, 0 for none, and 3 while it is learning or cannot tell.

    \b
    modeltap probe --api openai --model gpt-4o
    modeltap probe --api openai --endpoint http://127.0.0.1:8080/v1 --model local
    """
    if flags["money"] and not flags["prices"]:
        raise click.UsageError("--max-money needs --prices")
    target = build_target(flags["api"], flags["endpoint"], flags["key_env"], flags["model"])
    target = msgspec.structs.replace(
        target,
        limits=_options.merge_limit_flags(target, flags),
        prices=flags["prices"] and Prices(input=flags["prices"][0], output=flags["prices"][1]),
    )
    archive_path = archive_path or settings.load_settings({}).state_dir / FILE_NAME
    with ProbeArchive(archive_path, target.endpoint, target.model) as archive:
        result = asyncio.run(run_round(target, archive, reset_baseline=accept))
    assessment, spent = result.assessment, result.spent
    if as_json:
        document = {"round": result.number, **msgspec.structs.asdict(assessment), "spent": spent}
        click.echo(msgspec.json.encode(document))
    else:
        cost = f", cost {spent.money:.2g}" if target.prices else ""
        click.echo(escape_unprintable(f"{assessment.verdict.upper()}: {assessment.summary}."))
        click.echo(
            f"Round {result.number:,}: {format_count(spent.calls, 'call')}, "
            f"{format_count(spent.tokens, 'token')}{cost}."
        )
    return EXIT_CODES.get(assessment.verdict, _options.EXIT_INCONCLUSIVE)
