"""`modeltap board observers`."""

import click

from modeltap.cli.commands.board import _operator
lazy from modeltap.extensions.board import observer_registry
lazy from modeltap.extensions.board.evaluator import EvaluatorConfig, ReportEvaluator
lazy from modeltap.util.text import format_timestamp


@click.command()
@_operator.state_dir_option
def observers(state_dir: str | None) -> int:
    """List the admitted keys, with their feeds and pseudonyms.

    \b
    modeltap board observers
    """
    with _operator.open_board_database(state_dir) as db:
        admitted, feeds, evaluator = (
            observer_registry.list_observers(db),
            db.list_feeds(),
            ReportEvaluator(db, EvaluatorConfig()),
        )
    for key, organisation, named in admitted:
        click.echo(f"{key}  {organisation}{'  (named in public)' if named else ''}")
        for feed in (feed for feed in feeds if feed.key == key):
            click.echo(
                f"  {evaluator.get_pseudonym(feed)}  {feed.provider} {feed.model}  {feed.source}  "
                f"last run {format_timestamp(feed.last_run)}"
            )
    if not admitted:
        click.echo("No key is admitted. Use `modeltap board admit ORGANISATION KEY`.", err=True)
    return 0
