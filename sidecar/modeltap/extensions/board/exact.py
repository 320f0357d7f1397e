"""Converts a run of the public suite to a report."""

import re
from collections import Counter

from xxhash import xxh3_64_hexdigest

from modeltap.config.phrases import Phrases
from modeltap.evals.diff import style
from modeltap.evals.diff.pairs import Output, OutputReader, group_answered_results
from modeltap.evals.records import Run
from modeltap.extensions.board.report import (
    CAUSES,
    MAX_RESOLVED,
    Cause,
    Reading,
    Report,
    normalize_address,
)


def build_public_report(
    run: Run, *, board: str, provider: str, cadence: float, suite_version: str
) -> Report:
    """`run` has one sample per case. It may be partial or have no response."""
    header, reader = run.header, OutputReader(Phrases())
    readings = tuple(
        build_reading(name, reader.read_outputs(run.cases[name], results)[0])
        for name, results in group_answered_results(run).items()
    )
    return Report(
        board=normalize_address(board),
        started=header.started,
        finished=max(header.started, header.finished or 0, *(r.time for r in run.results)),
        cadence=cadence,
        provider=sanitize_name(provider),
        model=sanitize_name(header.model),
        resolved=tuple(map(sanitize_name, header.resolved_models[:MAX_RESOLVED])),
        suite_version=suite_version,
        suite_hash=header.suite_hash,
        scheduled=len(run.cases) * header.samples,
        attempted=sum(bool(result.answer or result.spent.calls) for result in run.results),
        completed=len(readings),
        failures=count_failures(run),
        readings=readings,
    )


def build_reading(case: str, output: Output) -> Reading:
    return Reading(
        case=case,
        digest=xxh3_64_hexdigest(output.text.encode(errors="replace")),
        passed=not output.failures,
        shape=output.shape,
        sketch=style.sketch_outputs([output])[0],
    )


def count_failures(run: Run) -> dict[Cause, int]:
    """Count the scheduled calls that have no response, by cause."""
    causes_by_name = {str(cause): cause for cause in CAUSES}
    causes = Counter[Cause](
        causes_by_name.get(r.failure.cause, "other") for r in run.results if r.failure
    )
    causes["interrupted"] += len(run.cases) * run.header.samples - len(run.results)
    return dict(+causes)


def sanitize_name(text: str) -> str:
    """Convert `text` to a valid `Name`, so that an unusual model ID cannot invalidate the report.

    >>> sanitize_name("/models/llama 3.gguf")
    'models/llama_3.gguf'
    """
    return re.sub(r"[^\w.:/@+-]", "_", re.sub(r"^[^A-Za-z0-9]+", "", text))[:128] or "unnamed"
