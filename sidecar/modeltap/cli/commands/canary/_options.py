"""Options and exit codes shared by the canary commands."""

from pathlib import Path
from typing import Any

import click
lazy import msgspec

from modeltap.cli.options import Command
lazy from modeltap.evals.suite import Limits, Suite

EXIT_OK, EXIT_CHANGED, EXIT_INCONCLUSIVE = 0, 1, 3
DEFAULT_SUITE_PATH = Path("canary/suite.yaml")


def _get_default_archive_path() -> Path:
    """The .gitignore that `init` writes in the suite's directory excludes this file."""
    return (
        Path(click.get_current_context().params.get("suite_path", DEFAULT_SUITE_PATH)).parent
        / "archive.db"
    )


suite_option = click.option(
    "--suite",
    "suite_path",
    type=click.Path(path_type=Path),
    default=DEFAULT_SUITE_PATH,
    metavar="FILE",
    is_eager=True,
    help="[default: canary/suite.yaml]",
)
archive_option = click.option(
    "--archive",
    "archive_path",
    type=click.Path(path_type=Path),
    default=_get_default_archive_path,
    metavar="FILE",
    help="The run archive. [default: archive.db beside the suite, in canary/]",
)
config_option = click.option("--config", metavar="FILE", help="Settings file with phrase lists.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

_LIMITS = [
    ("--max-calls", "calls", "Cap on calls, retries included. [default: 2000]"),
    ("--max-tokens", "tokens", "Cap on the tokens of all calls together. [default: 1000000]"),
    ("--max-money", "money", "Cap on cost, if the suite has prices. [default: 5]"),
    ("--per-minute", "per_minute", "Maximum calls started per minute. [default: 120]"),
    ("--concurrency", "concurrency", "Maximum concurrent calls. [default: 4]"),
]


def add_limit_options(command: Command) -> Command:
    """The command receives these as keyword arguments and passes them to `merge_limit_flags`."""
    for flag, name, text in reversed(_LIMITS):
        command = click.option(flag, name, metavar="N", help=text)(command)
    return command


def merge_limit_flags(suite: Suite, flags: dict[str, Any]) -> Limits:
    """Return the suite's limits, overridden by the values in `flags`."""
    limits = suite.limits
    for flag, name, _ in _LIMITS:
        if flags.get(name) is not None:
            try:
                values = msgspec.structs.asdict(limits) | {name: flags[name]}
                limits = msgspec.convert(values, Limits, strict=False)
            except msgspec.ValidationError as error:
                problem = str(error).partition(" - at ")[0]
                raise click.BadParameter(problem, param_hint=flag) from None
    return limits
