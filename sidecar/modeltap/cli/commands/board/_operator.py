"""The option and database access that the operator's commands share."""

from contextlib import closing

import click

from modeltap.records.errors import InputError
lazy from modeltap.config import settings
lazy from modeltap.extensions.board.database import FILE_NAME, BoardDatabase

state_dir_option = click.option(
    "--state-dir",
    metavar="DIR",
    help="The board's state directory. [default: ~/.local/state/modeltap]",
)


def open_board_database(directory: str | None, *, create: bool = False) -> closing[BoardDatabase]:
    path = settings.load_settings({"state_dir": directory}).state_dir
    if not (create or (path / FILE_NAME).exists()):
        raise InputError(f"no board database in {path}: check --state-dir")
    return closing(BoardDatabase(path))
