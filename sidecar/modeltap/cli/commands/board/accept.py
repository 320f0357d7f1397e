"""`modeltap board accept`."""

import time

import click

from modeltap.cli.commands.board import _operator
lazy from modeltap.extensions.board.evaluator import EvaluatorConfig, ReportEvaluator
lazy from modeltap.util.text import format_count


@click.command()
@click.argument("provider")
@click.argument("model")
@_operator.state_dir_option
def accept(provider: str, model: str, state_dir: str | None) -> int:
    """Accept a permanent change: the feeds that detect it learn a new baseline.

    \b
    modeltap board accept openai gpt-4o
    """
    with _operator.open_board_database(state_dir) as db:
        feed_count = ReportEvaluator(db, EvaluatorConfig()).accept_change(
            provider, model, time.time()
        )
    click.echo(f"{format_count(feed_count, 'feed')} will learn a new baseline.")
    return 0
