"""`modeltap board admit`."""

import click

from modeltap.cli.commands.board import _operator
lazy from modeltap.extensions.board import observer_registry


@click.command()
@click.argument("organisation")
@click.argument("key")
@click.option(
    "--named/--unnamed",
    default=None,
    help="Whether the organisation consents to a public listing. [default: unnamed]",
)
@_operator.state_dir_option
def admit(organisation: str, key: str, named: bool | None, state_dir: str | None) -> int:
    """Accept reports signed by KEY. All of an ORGANISATION's keys share one vote.

    \b
    modeltap board admit Acme KEY
    """
    with _operator.open_board_database(state_dir, create=True) as db:
        name = observer_registry.admit_observer(db, organisation, key, named=named).organisation
        key_count = sum(
            observer.organisation == name for observer in observer_registry.list_observers(db)
        )
    click.echo(
        f"Admitted to {db.path}. {name} has {key_count} key{'s' * (key_count > 1)}, and one vote."
    )
    return 0
