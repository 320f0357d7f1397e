"""`modeltap canary`. Each subcommand is in the module of the same name."""

import pkgutil

import click

from modeltap.cli.help import Group


@click.group(cls=Group)
def canary() -> None:
    """Run a fixed test suite against a model, to detect a change and attribute its cause.

    \b
    modeltap canary init --model gpt-4o    # write a starter suite
    modeltap canary run                    # record a baseline
    modeltap canary investigate            # after a change
    """


canary.sections = {
    "Beforehand": ("init", "run"),
    "After a change": ("investigate", "diff", "history"),
    "For CI": ("pin", "check", "compare"),
}
for module in pkgutil.iter_modules(__path__):
    if not module.name.startswith("_"):
        canary.add_command(pkgutil.resolve_name(f"{__name__}.{module.name}:{module.name}"))
