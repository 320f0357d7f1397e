"""`modeltap board join`."""

from typing import Any

import click

lazy from modeltap.config import settings
lazy from modeltap.extensions.board.observer.state import ObserverState
lazy from modeltap.extensions.board.report import format_public_key


@click.command()
@click.option("--state-dir", metavar="DIR", help="[default: ~/.local/state/modeltap]")
@click.option("--config", metavar="FILE", help="A YAML file of settings.")
def join(**flags: Any) -> int:
    """Generate an observer's key pair and print the public key. Nothing is sent.

    \b
    modeltap board join
    """
    state = ObserverState(settings.load_settings(flags).state_dir)
    state.initialize_key()
    key = format_public_key(state.get_key())
    click.echo(key)
    click.echo(
        f"Give this public key and your organisation's name to the board's operator.\n"
        f"The private key stays in {state.path}. To preview a report:\n\n"
        "  modeltap board observe --board URL --api openai --model gpt-4o --dry-run",
        err=True,
    )
    return 0
