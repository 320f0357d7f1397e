"""`modeltap canary compare`."""

from pathlib import Path
from typing import Any
lazy import json

import click
lazy import msgspec
lazy from msgspec.structs import replace

from modeltap.cli.commands.canary import _options
lazy from modeltap.config import settings
lazy from modeltap.evals.archive import Archive
lazy from modeltap.evals.runner.terminal import print_progress
lazy from modeltap.evals.suite import Prices, load
lazy from modeltap.extensions.canary.migration import content, report
lazy from modeltap.extensions.canary.migration.comparison import compare_models
lazy from modeltap.extensions.canary.migration.runs import run_models
lazy from modeltap.extensions.canary.migration.verdict import EXIT_CODES


@click.command()
@click.option(
    "--model", "models", multiple=True, metavar="NAME", help="Twice: the old model, then the new."
)
@click.option(
    "--run", "run_names", multiple=True, metavar="RUN", help="Twice: compare archived runs instead."
)
@click.option("--reuse", is_flag=True, help="Use a model's newest complete run, if it has one.")
@click.option(
    "--margin",
    type=click.FloatRange(0, 100, min_open=True, max_open=True),
    default=5,
    metavar="POINTS",
    help="The largest acceptable drop in pass rate, in percentage points. [default: 5]",
)
@click.option("--samples", type=click.IntRange(1, 1000), metavar="N", help="Calls for each case.")
@click.option(
    "--prices",
    "price_flags",
    multiple=True,
    metavar="MODEL=IN,OUT",
    help="A model's prices per million tokens. May be repeated.",
)
@click.option(
    "--html",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The report. [default: evidence/compare.html, beside the archive]",
)
@_options.suite_option
@_options.archive_option
@_options.add_limit_options
@_options.config_option
@_options.json_option
def compare(
    models: tuple[str, ...],
    run_names: tuple[str, ...],
    reuse: bool,
    margin: float,
    samples: int | None,
    price_flags: tuple[str, ...],
    html: Path | None,
    suite_path: Path,
    archive_path: Path,
    config: str | None,
    as_json: bool,
    **limits: Any,
) -> int:
    """Test whether a new model passes the suite's checks as often as the old one.

    The caps apply to both runs together. Exits 0 for BETTER or EQUIVALENT, 1 for WORSE, 2 for bad
    input, and 3 for INCONCLUSIVE.

    \b
    modeltap canary compare --model gpt-4o --model gpt-5
    modeltap canary compare --model gpt-4o --model gpt-5 --reuse --prices gpt-5=1.25,10
    """
    if sorted((len(models), len(run_names))) != [0, 2] or not all(map(str.strip, models)):
        raise click.UsageError("give --model OLD --model NEW, or --run OLD --run NEW")
    if not margin > 0:  # FloatRange accepts NaN
        raise click.BadParameter("it must be a number", param_hint="--margin")
    phrases = settings.load_settings({"config": config}).phrases
    page_path = html or archive_path.parent / "evidence" / "compare.html"
    with Archive(archive_path) as archive:
        if models:
            suite = load(suite_path)
            suite = replace(
                suite,
                samples=samples or suite.samples,
                limits=_options.merge_limit_flags(suite, limits),
            )
            prices = {suite.model: suite.prices} if suite.prices else {}
            prices |= _parse_prices(price_flags, models)
            report.create_page_directory(page_path)
            old, new = run_models(
                suite, archive, models, prices=prices, reuse=reuse, progress=print_progress
            )
        else:
            old, new = map(archive.load, run_names)
            prices = _parse_prices(price_flags, (old.header.model, new.header.model))
            report.create_page_directory(page_path)
    if old.header.id == new.header.id:
        raise click.UsageError(f"cannot compare the run {old.header.id} with itself")
    comparison = compare_models(old, new, margin=margin / 100, prices=prices, phrases=phrases)
    report.write_page(comparison, page_path)
    if as_json:
        click.echo(json.dumps(content.build_document(comparison) | {"report": str(page_path)}))
    else:
        report.print_comparison(comparison, page_path)
    return EXIT_CODES[comparison.judgement.verdict]


def _parse_prices(flags: tuple[str, ...], models: tuple[str, ...]) -> dict[str, Prices]:
    prices = {}
    for flag in flags:
        model, _, amounts = flag.rpartition("=")
        try:
            values = dict(zip(("input", "output"), map(float, amounts.split(",")), strict=True))
            prices[model] = msgspec.convert(values, Prices)
        except ValueError, msgspec.ValidationError:
            problem = f"{flag!r} is not like gpt-4o=2.5,10"
            raise click.BadParameter(problem, param_hint="--prices") from None
        if model not in models:
            raise click.BadParameter(f"{model!r} is not a compared model", param_hint="--prices")
    return prices
