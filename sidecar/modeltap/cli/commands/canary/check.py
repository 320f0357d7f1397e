"""`modeltap canary check`."""

from pathlib import Path

import click

from modeltap.cli.commands.canary import _options
from modeltap.records.errors import InputError
lazy from modeltap.evals import runner, suite
lazy from modeltap.evals.archive import Archive
lazy from modeltap.extensions.canary import pin_file
lazy from modeltap.util.text import escape_unprintable


@click.command()
@_options.suite_option
@_options.archive_option
@click.option("--run", "name", metavar="RUN", help="Check this archived run, and make no call.")
def check(suite_path: Path, archive_path: Path, name: str | None) -> int:
    """Make one call, and fail unless the pinned model ID answers it.

    Exits 0 if it does, 1 if another does, and 3 if there is no answer or it names no model.

    \b
    modeltap canary check
    modeltap canary check --run latest
    """
    loaded, path = suite.load(suite_path), pin_file.get_pin_path(suite_path)
    if not (pinned := pin_file.load(path)):
        raise InputError(f"nothing is pinned in {path}: use `canary run`, then `canary pin`")
    if name:
        with Archive(archive_path) as archive:
            run = archive.load(archive.resolve_run_id(name, suite=loaded.name, model=loaded.model))
        model, results = run.header.model, run.results
    else:
        model, results = loaded.model, [runner.probe_model(loaded)]

    model_ids = sorted({result.answer.model for result in results if result.answer} - {""})
    failure = next((result.failure for result in results if result.failure), None)
    if mismatch := pinned.describe_mismatch(model_ids):
        exit_code, message = _options.EXIT_CHANGED, mismatch
    elif model_ids:
        exit_code, message = _options.EXIT_OK, f"answered by {' and '.join(model_ids)}, as pinned"
    else:
        reason = f"{failure.cause}: {failure.message}" if failure else "no answer names a model"
        exit_code, message = _options.EXIT_INCONCLUSIVE, f"inconclusive ({reason})"
    click.echo(escape_unprintable(f"{model}: {message}"))
    return exit_code
