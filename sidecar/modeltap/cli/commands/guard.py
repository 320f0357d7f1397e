"""`modeltap guard`."""

import sys
from pathlib import Path
lazy import asyncio

import click
lazy import msgspec

lazy from modeltap.config import guard as guard_settings
lazy from modeltap.guard import Guard
lazy from modeltap.guard.scoring import examples, report

EXIT_INCONCLUSIVE = 3


@click.group()
def guard() -> None:
    """Score a judge for the guard, which checks each answer against its conversation.

    \b
    modeltap guard score --config modeltap.yaml
    """


@guard.command()
@click.option(
    "--config",
    type=click.Path(path_type=Path),
    envvar="MODELTAP_CONFIG",
    required=True,
    metavar="FILE",
    help="The settings file that defines `guard.judge`.",
)
@click.option("--model", metavar="NAME", help="Score this model instead of `guard.judge.model`.")
@click.option(
    "--at-once",
    type=click.IntRange(1, 64),
    default=2,
    metavar="N",
    help="Conversations to judge concurrently. [default: 2]",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every check's reason.")
def score(config: Path, model: str | None, at_once: int, as_json: bool) -> int:
    """Score your judge on 48 model-labelled conversations. That takes about 100 calls.

    Exits 3 if any conversation is unchecked, and otherwise 0, regardless of accuracy.

    \b
    modeltap guard score --config modeltap.yaml --model claude-haiku-4-5
    """
    settings, conversations = guard_settings.load_guard_settings(config), examples.load_examples()
    judge = msgspec.structs.replace(settings.judge, model=model or settings.judge.model)

    async def run_scoring() -> report.Report:
        hidden = not sys.stderr.isatty()
        async with Guard(judge, settings.budget) as opened_guard:
            with click.progressbar(
                length=len(conversations), file=sys.stderr, hidden=hidden
            ) as bar:
                return await report.score_judge(
                    opened_guard, conversations, at_once, lambda: bar.update(1)
                )

    result = asyncio.run(run_scoring())
    click.echo(msgspec.json.encode(result) if as_json else report.format_report(result))
    return EXIT_INCONCLUSIVE if result.judge.unchecked else 0
