"""`modeltap canary diff`."""

from pathlib import Path
lazy import json

import click

from modeltap.cli.commands.canary._options import (
    archive_option,
    config_option,
    json_option,
    suite_option,
)
lazy from modeltap.config import settings
lazy from modeltap.evals.archive import Archive
lazy from modeltap.evals.diff import compare_runs, sources, terminal


@click.command()
@click.argument("before", metavar="A")
@click.argument("after", metavar="B")
@click.option("--control", metavar="RUN", help="Another run of A's model. It sets the noise band.")
@click.option("--all", "every_case", is_flag=True, help="List every case.")
@click.option("--skip-edited", is_flag=True, help="Exclude a file's cases whose prompts differ.")
@suite_option
@archive_option
@config_option
@json_option
def diff(
    before: str,
    after: str,
    control: str | None,
    every_case: bool,
    skip_edited: bool,
    suite_path: Path,  # determines the default archive path
    archive_path: Path,
    config: str | None,
    as_json: bool,
) -> int:
    """Test whether two runs came from the same model. Needs no key or network.

    A run is an archived one (its ID, `latest` or `previous`), or a JSONL file with a line of
    {"id", "prompt", "output", "model"} for each case. Exits 0 for STABLE, 1 for DRIFT, 2 for
    bad input, and 3 if it is inconclusive.

    \b
    modeltap canary diff previous latest
    modeltap canary diff march.jsonl june.jsonl --control march-again.jsonl
    """
    phrases = settings.load_settings({"config": config}).phrases
    names = [before, after, *([control] if control else [])]
    with Archive(archive_path) as archive:
        runs = sources.load_runs(names, archive, skip_edited=skip_edited)
    comparison = compare_runs(*runs, phrases=phrases)
    if as_json:
        click.echo(json.dumps(comparison.to_dict()))
    else:
        terminal.print_comparison(comparison, list_all=every_case)
    return comparison.exit_code
