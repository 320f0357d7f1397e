"""`modeltap canary pin`."""

from pathlib import Path

import click

from modeltap.cli.commands.canary._options import EXIT_OK, archive_option, suite_option
from modeltap.records.errors import InputError
lazy from modeltap.evals import runner, suite
lazy from modeltap.evals.archive import Archive
lazy from modeltap.extensions.canary import pin_file
lazy from modeltap.util.text import escape_unprintable


@click.command()
@click.argument("name", metavar="[RUN]", required=False)
@suite_option
@archive_option
def pin(name: str | None, suite_path: Path, archive_path: Path) -> int:
    """Record the model ID that answered a run as the tested one, for `check`.

    RUN defaults to the latest run of the suite's model. This makes no call and does not affect
    traffic: see `modeltap pin` for that.

    \b
    modeltap canary pin
    """
    loaded, path = suite.load(suite_path), pin_file.get_pin_path(suite_path)
    with Archive(archive_path) as archive:
        run = archive.load(
            archive.resolve_run_id(name or "latest", suite=loaded.name, model=loaded.model)
        )
    new_pin, summary = pin_file.Pin.from_run(run), runner.summarize_run(run)
    tested = f"run {new_pin.run} answered {summary.completed:,} of {summary.scheduled:,}"
    if summary.failed and not name:
        raise InputError(f"{tested}: finish it with `canary run --resume`, or name it to pin it")
    # Runs before the pinned one are excluded from comparisons, so it must cover the suite.
    if 2 * len(run.cases) < len(loaded.cases) and not name:
        message = (
            f"run {new_pin.run} has {len(run.cases):,} of the suite's {len(loaded.cases):,} cases"
        )
        raise InputError(f"{message}: run them all with `canary run`, or name it to pin it")
    pin_file.save(new_pin, path)
    ids = " and ".join(new_pin.resolved_models)
    click.echo(escape_unprintable(f"Pinned {new_pin.model} to {ids} in {path} ({tested})."))
    if new_pin.resolved_models == (new_pin.model,):
        click.echo(
            "That is also the requested name. If it is an alias, only `diff` detects a swap."
        )
    return EXIT_OK
