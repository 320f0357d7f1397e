"""`modeltap replay`, from its options to its exit code."""

import sqlite3
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path

from modeltap.config.settings import Settings
from modeltap.features import FeatureExtractor
from modeltap.importers import ImporterRegistry, ImportOptions
from modeltap.importers.columns import ColumnMapper
from modeltap.importers.errors import print_warning
from modeltap.importers.rows import RowParser
from modeltap.records.errors import InputError
from modeltap.replay.extraction import ChunkExtractor
from modeltap.replay.reading import LogReader, resolve_encoding
from modeltap.replay.speculation import SpeculativeAnalysis
from modeltap.replay.timeline import Timeline
from modeltap.replay.workers import get_default_worker_count
lazy from modeltap.replay import formatting, terminal  # the detectors import slowly
lazy from modeltap.replay.analysis import Analysis
lazy from modeltap.replay.page import render_report

# Sketches are never stored, so the key need not be secret. A fixed key makes replay deterministic.
FIXED_KEY = "modeltap replay fixed key"


def run_replay(
    logs: Sequence[str],
    settings: Settings,
    *,
    as_json: bool = False,
    html: str | None = None,
    column: Iterable[str] = (),
    encoding: str = "utf-8",
    date_order: str | None = None,
    jobs: int | None = None,
) -> int:
    importers = ImporterRegistry(ImportOptions(ColumnMapper(column), RowParser(date_order)))
    encoding = resolve_encoding(encoding)
    features = FeatureExtractor(settings.key or FIXED_KEY, phrases=settings.phrases)
    extractor, worker_count = (
        ChunkExtractor(features, importers),
        jobs or get_default_worker_count(),
    )
    try:
        report_path = _validate_report_path(Path(html)) if html else None
        with (
            tempfile.TemporaryFile(buffering=1 << 18) as spool,
            closing(Timeline(spool)) as timeline,
        ):
            speculation = SpeculativeAnalysis(timeline, settings)
            reader = LogReader(extractor, timeline, encoding, worker_count, speculation.add_entries)
            reader.read_logs(logs)
            analysis = speculation.get_verified_analysis()
            return _analyze_and_report(analysis, timeline, as_json, report_path)
    except BrokenPipeError:
        raise
    except (OSError, sqlite3.OperationalError) as error:
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"cannot use {error.filename}: {error.strerror}") from None
        raise InputError(
            f"{error} (rows are spooled in {tempfile.gettempdir()}; set TMPDIR to change it)"
        ) from None


def _analyze_and_report(
    analysis: Analysis, timeline: Timeline, as_json: bool, report_path: Path | None
) -> int:
    result = analysis.complete_timeline(terminal.print_json if as_json else lambda _: None)
    if not as_json:
        terminal.print_summary(result)
    elif result.unread_counts or not result.judged_streams:
        print_warning(formatting.format_scope(result))
    if report_path:
        report_path.write_text(render_report(result, timeline), "utf-8", errors="replace")
    return result.exit_code


def _validate_report_path(path: Path) -> Path:
    """Fail early, and never overwrite a log, as `--html *.jsonl` without a report name would."""
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"--html {path}: expected a file in an existing directory")
    if path.is_file():
        with path.open("rb") as file:
            if file.read(1) not in (b"", b"<") and path.suffix.lower() not in (".html", ".htm"):
                raise InputError(f"--html {path}: that file exists, and is not a report")
    return path
