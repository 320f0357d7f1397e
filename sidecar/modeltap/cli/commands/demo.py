"""`modeltap demo`."""

import click

lazy from modeltap.cli.demo import run_demo


@click.command()
@click.option("--keep", is_flag=True, help="Keep serving the status page until Ctrl-C.")
def demo(keep: bool) -> int:
    """Detect a simulated model swap, with no API key and no network.

    \b
    modeltap demo --keep
    """
    return run_demo(keep=keep)
