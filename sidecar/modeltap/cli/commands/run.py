"""`modeltap run`."""

import shutil
from typing import Any

import click

from modeltap.cli.help import Command
from modeltap.cli.options import sidecar_options
from modeltap.records.errors import InputError
lazy from modeltap.cli import serving
lazy from modeltap.config import settings


@click.command(cls=Command, context_settings={"allow_interspersed_args": False})
@sidecar_options
@click.argument("command", nargs=-1, required=True)
def run(command: tuple[str, ...], **flags: Any) -> int:
    """Monitor one program: serve while COMMAND runs, with its SDKs pointed at modeltap.

    A base URL that is already set becomes the upstream. The exit code is COMMAND's.
    With --intercept, COMMAND gets proxy and CA variables, and base URLs are unchanged.

    \b
    modeltap run -- python app.py
    """
    config = settings.load_settings(flags)
    if not shutil.which(command[0]):
        raise InputError(f"cannot run {command[0]}: it is not found, or not executable")
    return serving.run_command(config, command, click.get_current_context().obj)
