"""`modeltap board remove`."""

import click

from modeltap.cli.commands.board import _operator
lazy from modeltap.extensions.board import observer_registry


@click.command()
@click.argument("name_or_key", metavar="ORGANISATION|KEY")
@_operator.state_dir_option
def remove(name_or_key: str, state_dir: str | None) -> int:
    """Revoke an observer's keys, and delete its feeds and votes.

    \b
    modeltap board remove Acme
    """
    with _operator.open_board_database(state_dir) as db:
        for key, organisation, _ in observer_registry.remove_observers(db, name_or_key):
            click.echo(f"Removed {key} of {organisation}.")
    return 0
