"""`modeltap replay`."""

from typing import Any

import click

lazy from modeltap.config import settings
lazy from modeltap.replay import command


@click.command()
@click.argument("logs", metavar="LOG...", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each finding.")
@click.option("--html", metavar="FILE", help="Also write a report with plots.")
@click.option(
    "--column",
    multiple=True,
    metavar="NAME=YOURS",
    help="Read a column from another name or a dotted path. May be repeated.",
)
@click.option(
    "--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="For dates like 01/02/2026."
)
@click.option(
    "--encoding", metavar="NAME", default="utf-8", help="The logs' encoding. [default: utf-8]"
)
@click.option(
    "--jobs",
    type=click.IntRange(1, 64),
    metavar="COUNT",
    help="Processes that parse large logs. [default: one per CPU core, up to 8]",
)
@click.option("--config", metavar="FILE", help="A YAML file of settings.")
def replay(logs: tuple[str, ...], config: str | None, **options: Any) -> int:
    """Detect model changes in logged calls.

    A LOG is JSONL, JSON, CSV or Parquet, or - for a pipe. It has rows with a time, model, prompt
    and output, or is an export of spans or of a tool such as Langfuse or LiteLLM. Exits 1 if a
    provider changed a model, 0 if not, 2 for bad input, and 3 if there are too few answers to tell.

    \b
    modeltap replay --html report.html calls-*.jsonl.gz
    modeltap replay --column prompt=ticket.text export.csv
    """
    return command.run_replay(logs, settings.load_settings({"config": config}), **options)
