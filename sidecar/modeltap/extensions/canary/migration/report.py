"""Prints a comparison, and writes it as a page that only its owner can read."""

import json
import tempfile
from pathlib import Path

from modeltap.evals.diff.terminal import COLOURS, build_grid, create_console
from modeltap.extensions.canary.migration import content
from modeltap.extensions.canary.migration.comparison import ModelComparison
from modeltap.extensions.canary.migration.verdict import EXIT_CODES
from modeltap.records.errors import InputError
from modeltap.reporting import plots
from modeltap.util.text import escape_unprintable

MAX_REGRESSIONS = 200
MAX_TEXT_CHARS = 4000


def print_comparison(comparison: ModelComparison, page_path: Path) -> None:
    console, judgement = create_console(), comparison.judgement
    console.print(build_grid(content.USAGE_COLUMNS, content.build_usage_rows(comparison)), "")
    console.print(build_grid(content.RATE_COLUMNS, content.build_rate_rows(judgement)), "")
    location = f"The report is {page_path}. It holds prompts and answers."
    for note in *content.list_notes(comparison), location:
        console.print(escape_unprintable(note))
    console.print(
        escape_unprintable(f"{judgement.verdict}: {content.format_summary(judgement)}"),
        style=f"bold {COLOURS[EXIT_CODES[judgement.verdict]]}",
    )


def create_page_directory(path: Path) -> None:
    """Call this before the runs, so that a bad `path` costs no call."""
    if path.exists() and not (path.is_file() and path.suffix in (".html", ".htm")):
        raise InputError(f"cannot replace {path}: it is not an HTML file")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def write_page(comparison: ModelComparison, path: Path) -> None:
    template = plots.build_template_environment(__package__).get_template("page.html")
    page = template.render(
        style=plots.STYLE,
        comparison=comparison,
        content=content,
        exit_codes=EXIT_CODES,
        max_regressions=MAX_REGRESSIONS,
        format_text=_format_text,
    )
    try:
        path.unlink(missing_ok=True)  # an existing file may be readable by others
        path.touch(mode=0o600, exist_ok=False)
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _format_text(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    lines = text[:MAX_TEXT_CHARS].expandtabs(4).splitlines()
    if len(text) > MAX_TEXT_CHARS:
        lines.append(f"[{len(text) - MAX_TEXT_CHARS:,} more characters in the archive]")
    return "\n".join(map(escape_unprintable, lines))
