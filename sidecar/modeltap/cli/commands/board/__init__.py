"""`modeltap board`. Each subcommand is in the module of the same name."""

import pkgutil
from typing import Any

import click
from click.core import ParameterSource

from modeltap.cli.commands.board import _operator
from modeltap.cli.help import Group
from modeltap.cli.options import NumberRange
lazy from modeltap.cli import serving
lazy from modeltap.config import settings
lazy from modeltap.extensions.board.server import run_board
lazy from modeltap.util import addresses

PORT = 8790
MINUTE, HOUR = 60, 3600


@click.group(cls=Group, invoke_without_command=True)
@click.option("--host", metavar="ADDRESS", help="The listen address. [default: 127.0.0.1]")
@click.option("--port", metavar="PORT", help=f"The listen port. [default: {PORT}]")
@click.option(
    "--url",
    "urls",
    multiple=True,
    metavar="URL",
    help="The address that observers use, and sign their reports for. May be repeated. "
    "[default: the listen address, on loopback]",
)
@click.option(
    "--min-interval-minutes",
    type=NumberRange(0, 24 * 60),
    default=10,
    metavar="MINUTES",
    help="The minimum interval between a feed's runs. [default: 10]",
)
@click.option(
    "--grace-hours",
    type=NumberRange(0, 48),
    default=6,
    metavar="HOURS",
    help="How late a run may be before its feed is STALE. [default: 6]",
)
@_operator.state_dir_option
@click.pass_context
def board(context: click.Context, /, **flags: Any) -> int:
    """Corroborate model changes across organisations, without sharing any text.

    \b
    modeltap board                   # run a board, until stopped
    modeltap board admit Acme KEY    # let an observer report to it
    modeltap board join              # become an observer
    """
    if command := context.invoked_subcommand:
        if any(context.get_parameter_source(name) != ParameterSource.DEFAULT for name in flags):
            raise click.UsageError(f"specify the options after `{command}`")
        return 0

    overrides = {name: flags[name] for name in ("host", "port", "state_dir")}
    config = settings.load_settings(overrides, defaults={"port": PORT})
    urls = [str(addresses.parse_base_url(url, "--url")) for url in flags["urls"]]

    return serving.run_until_stopped(
        run_board(
            config.state_dir,
            config.host,
            config.port,
            urls,
            min_interval=flags["min_interval_minutes"] * MINUTE,
            grace=flags["grace_hours"] * HOUR,
        )
    )


board.sections = {
    "For an observer": ("join", "observe"),
    "For the board's operator": ("admit", "observers", "remove", "accept"),
}
for module in pkgutil.iter_modules(__path__):
    if not module.name.startswith("_"):
        board.add_command(pkgutil.resolve_name(f"{__name__}.{module.name}:{module.name}"))
