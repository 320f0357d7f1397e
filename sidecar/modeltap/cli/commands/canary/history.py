"""`modeltap canary history`."""

from pathlib import Path

import click
lazy import msgspec

from modeltap.cli.commands.canary import _options
from modeltap.records.errors import InputError
lazy from modeltap.config import settings
lazy from modeltap.config.yaml_file import format_suggestion
lazy from modeltap.evals.archive import AUXILIARY_PURPOSES, Archive
lazy from modeltap.extensions.canary.history import build_history, terminal
lazy from modeltap.util.text import escape_unprintable


@click.command()
@click.argument("case", required=False)
@_options.suite_option
@_options.archive_option
@click.option("--model", metavar="NAME", help="[default: the latest run's]")
@click.option("--suite-name", metavar="NAME", help="[default: the latest run's]")
@click.option(
    "--last", type=click.IntRange(1, 1000), default=30, metavar="N", help="Runs. [default: 30]"
)
@click.option("--export", metavar="RUN", help="Print that run as JSON, including its answers.")
@_options.config_option
@_options.json_option
def history(
    case: str | None,
    suite_path: Path,  # determines the default archive path
    archive_path: Path,
    model: str | None,
    suite_name: str | None,
    last: int,
    export: str | None,
    config: str | None,
    as_json: bool,
) -> int:
    """Show passes, model IDs and fingerprints over time, and date each change.

    With the ID of a CASE, show that case's pass count in each run.

    \b
    modeltap canary history
    modeltap canary history json-order --last 10
    """
    phrases = settings.load_settings({"config": config}).phrases
    with Archive(archive_path) as archive:
        if export:
            click.echo(archive.export(export), nl=False)
            return _options.EXIT_OK
        newest = archive.load(
            archive.resolve_run_id("latest", suite=suite_name, model=model)
        ).header
        ids = archive.list_run_ids(suite=newest.suite, model=newest.model)[-last:]
        cases = {
            name: stored_case
            for run_id in ids
            for name, stored_case in archive.load_cases(run_id).items()
        }
        if case and case not in cases:
            raise InputError(f"these runs have no case {case!r}{format_suggestion(case, cases)}")
        timeline = build_history(map(archive.load, ids), cases, phrases)
        other_models = {
            h.model for h in archive.list_runs() if h.purpose not in AUXILIARY_PURPOSES
        } - {timeline.model}
    if as_json:
        click.echo(msgspec.json.encode(timeline))
        return _options.EXIT_OK
    if other_models:
        click.echo(
            escape_unprintable(
                f"Also in the archive (see --model): {', '.join(sorted(other_models))}"
            )
        )
    terminal.print_history(timeline, case)
    return _options.EXIT_OK
