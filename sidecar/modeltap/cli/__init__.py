"""The `modeltap` command."""

import os
import pkgutil
import sys
from typing import NoReturn

import click

from modeltap.cli import commands, logs
from modeltap.cli.help import Group
from modeltap.records.errors import InputError

EXIT_BAD_INPUT, EXIT_INTERRUPTED = 2, 130


@click.group(
    cls=Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="modeltap")
def modeltap() -> None:
    """Relay LLM API calls untouched, and report when the model behind a name has changed.

    \b
    modeltap demo                    # detect a simulated model swap
    modeltap run -- python app.py    # monitor one program
    """


modeltap.sections = {
    "Start here": ("demo", "run", "serve", "replay"),
    "When a model has changed": ("findings", "pin", "accept", "notify"),
    "For a fleet": ("hub", "inject"),
    "Optional parts": ("probe", "canary", "guard", "board"),
}
for module in pkgutil.iter_modules(commands.__path__):
    modeltap.add_command(pkgutil.resolve_name(f"{commands.__name__}.{module.name}:{module.name}"))


def main() -> NoReturn:
    original_environ = dict(os.environ)  # passed to the child process of `run`
    # Detector matrices are small: extra BLAS threads would only spin on the application's cores.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    logs.configure_logging()
    try:
        sys.exit(modeltap.main(prog_name="modeltap", standalone_mode=False, obj=original_environ))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.UsageError as error:
        hint = f" (see {error.ctx.command_path} --help)" if error.ctx else ""
        click.echo(f"modeltap: {error.format_message()}{hint}", err=True)
    except click.ClickException as error:
        click.echo(f"modeltap: {error.format_message()}", err=True)
    except InputError as error:
        click.echo(f"modeltap: {' '.join(str(error).splitlines())}", err=True)
    except click.Abort:
        sys.exit(EXIT_INTERRUPTED)
    sys.exit(EXIT_BAD_INPUT)
