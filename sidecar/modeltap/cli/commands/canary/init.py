"""`modeltap canary init`."""

from pathlib import Path
lazy import os
lazy import re

import click

from modeltap.cli.commands.canary._options import EXIT_OK, config_option, suite_option
from modeltap.records.errors import InputError
lazy from modeltap.cli.commands.canary._logs import read_calls
lazy from modeltap.config import settings
lazy from modeltap.evals.records import Api
lazy from modeltap.evals.suite import Suite
lazy from modeltap.extensions.canary import starter
lazy from modeltap.extensions.canary.starter.draft import Draft, build_draft, format_skipped
lazy from modeltap.util.text import escape_unprintable, format_count

MODEL_PATTERNS: dict[Api, str] = {
    "anthropic": "claude",
    "gemini": "gemini",
    "openai": r"gpt-(?!oss)|chatgpt|o\d",
}
PLACEHOLDER_ENDPOINT = "https://set-your-endpoint.invalid"


@click.command()
@suite_option
@click.option(
    "--api",
    type=click.Choice(["openai", "responses", "anthropic", "gemini", "bedrock"]),
    help="[default: a claude or gemini model's own at its provider, else openai]",
)
@click.option("--model", metavar="NAME", default="", help="As your application requests it.")
@click.option("--endpoint", metavar="URL", default="", help="[default: the provider's own]")
@click.option("--region", metavar="NAME", default="", help="Selects Bedrock's endpoint.")
@click.option("--key-env", metavar="VARIABLE", default="", help="The variable that holds the key.")
@click.option(
    "--from-log",
    "logs",
    type=click.Path(path_type=Path),
    multiple=True,
    metavar="LOG",
    help="Draft the cases from a log that `replay` reads. May be repeated.",
)
@click.option(
    "--cases",
    "case_count",
    type=click.IntRange(1, 1000),
    default=200,
    metavar="N",
    help="The most cases to draft. [default: 200]",
)
@click.option("--column", multiple=True, metavar="NAME=YOURS", help="As for `replay`.")
@config_option
def init(
    suite_path: Path,
    api: Api | None,
    model: str,
    logs: tuple[Path, ...],
    case_count: int,
    column: tuple[str, ...],
    config: str | None,
    **connection: str,
) -> int:
    """Write a starter suite, a pin file and a CI example. Existing files are not overwritten.

    \b
    modeltap canary init --model gpt-4o
    modeltap canary init --model my-alias --endpoint http://localhost:4000 --key-env GATEWAY_KEY
    modeltap canary init --from-log calls.jsonl.gz --api responses
    """
    draft = None
    if logs:
        if os.path.lexists(suite_path):
            raise InputError(f"{suite_path} exists: name a new file with --suite")
        phrases = settings.load_settings({"config": config}).phrases
        draft = build_draft(read_calls(logs, column), model=model, size=case_count, phrases=phrases)
        model = draft.model
    if not api and not connection["endpoint"]:
        api = next((name for name, start in MODEL_PATTERNS.items() if re.match(start, model)), None)
        if draft and not api:  # a guess could send users' text to a provider that never had it
            connection["endpoint"] = PLACEHOLDER_ENDPOINT
    suite, files = starter.write_starter_files(
        suite_path,
        api=api or "openai",
        model=model,
        draft=draft,
        **connection,
    )
    for path, created in files.items():
        click.echo(f"Wrote {path}" if created else f"Kept {path} as it was")
    if draft:
        _print_draft_summary(draft, suite, suite_path)
    else:
        click.echo("Next: add your own cases, then record a baseline with `modeltap canary run`.")
    return EXIT_OK


def _print_draft_summary(draft: Draft, suite: Suite, path: Path) -> None:
    cases, calls = format_count(len(draft.cases), "case"), format_count(draft.call_count, "call")
    lines = [
        f"Drafted {cases} from {calls} to {draft.model}.",
        *([f"Skipped calls: {format_skipped(draft.skipped)}."] if draft.skipped else []),
        f"{path} holds your users' text, so only you can read it. Review it before you commit it.",
        "Next: set its `api` and `endpoint`, which the model's name does not reveal."
        if suite.endpoint == PLACEHOLDER_ENDPOINT
        else f"Next: review the cases and their checks. A run sends them to {suite.endpoint}.",
    ]
    click.echo("\n".join(map(escape_unprintable, lines)))
