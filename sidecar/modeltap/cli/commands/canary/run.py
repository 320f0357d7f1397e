"""`modeltap canary run`."""

from pathlib import Path
from typing import Any
lazy import asyncio
lazy import signal
lazy from contextlib import suppress

import click
lazy import msgspec

from modeltap.cli.commands.canary import _options
lazy from modeltap.config import settings
lazy from modeltap.evals import runner, suite
lazy from modeltap.evals.archive import Archive
lazy from modeltap.evals.records import Run
lazy from modeltap.evals.runner import terminal

EXIT_INTERRUPTED = 130


@click.command()
@_options.suite_option
@_options.archive_option
@click.option("--model", metavar="NAME", help="Override the suite's model.")
@click.option("--only", multiple=True, metavar="ID|TAG", help="Run these cases. May be repeated.")
@click.option("--samples", type=click.IntRange(1, 1000), metavar="N", help="Calls for each case.")
@click.option(
    "--resume",
    is_flag=False,
    flag_value="latest",
    metavar="[RUN]",
    help="Retry a run's unanswered calls. [default: latest]",
)
@click.option(
    "--purpose",
    type=click.Choice(["manual", "schedule", "finding"]),
    default="manual",
    help="Recorded with the run.",
)
@_options.add_limit_options
@_options.config_option
@_options.json_option
def run(
    suite_path: Path, archive_path: Path, config: str | None, as_json: bool, **flags: Any
) -> int:
    """Run the suite's cases, and archive every answer.

    Exits 0 if every call was answered and 3 if not. Use `diff` to compare the answers.

    \b
    modeltap canary run
    modeltap canary run --only json --samples 5
    modeltap canary run --resume
    """
    if flags["resume"] and (flags["only"] or flags["samples"]):
        raise click.UsageError("--resume keeps a run's cases and samples")
    loaded, phrases = suite.load(suite_path), settings.load_settings({"config": config}).phrases
    options = {name: flags[name] for name in ("model", "only", "samples", "resume", "purpose")}
    limits, run_id = _options.merge_limit_flags(loaded, flags), ""

    def report_progress(partial_run: Run) -> None:
        nonlocal run_id
        run_id = partial_run.header.id
        terminal.print_progress(partial_run)

    async def run_until_signal(archive: Archive) -> None:
        task = asyncio.create_task(
            runner.run_suite_async(
                loaded, archive, limits=limits, progress=report_progress, **options
            )
        )
        for signal_number in signal.SIGINT, signal.SIGTERM:
            asyncio.get_running_loop().add_signal_handler(signal_number, task.cancel)
        with suppress(asyncio.CancelledError):
            await task

    with Archive(archive_path) as archive:
        asyncio.run(run_until_signal(archive))
        if not run_id:
            return EXIT_INTERRUPTED
        archived_run = archive.load(run_id)
    summary = runner.summarize_run(archived_run)
    click.echo(
        msgspec.json.encode(summary) if as_json else terminal.format_outcome(archived_run, phrases)
    )
    if not summary.finished:
        return EXIT_INTERRUPTED
    return _options.EXIT_INCONCLUSIVE if summary.failed else _options.EXIT_OK
