"""The evidence's section on the probe rounds of the investigated model."""

from pathlib import Path

from modeltap.evals.probe.archive import ProbeArchive
from modeltap.evals.records import Header
from modeltap.extensions.canary.evidence.content import Section
from modeltap.util.text import format_timestamp

MAX_ROUND_COUNT = 48
NOTE = "Each round sends the same short prompts, and compares their first tokens with earlier ones."


def build_probe_sections(archive_path: Path, header: Header) -> list[Section]:
    """Return [] if the run's endpoint and model were never probed."""
    if not archive_path.exists():
        return []
    with ProbeArchive(archive_path, header.endpoint, header.model) as archive:
        last_number = archive.get_last_number()
        rounds = archive.load_rounds(range(last_number, last_number - MAX_ROUND_COUNT, -1))
    rows = [
        [format_timestamp(r.time), r.assessment.verdict, r.assessment.summary, r.request_id]
        for r in rounds
    ]
    columns = ["Time", "Verdict", "Result", "Last request ID"]
    return [Section("Probe rounds", columns, rows, NOTE)] if rows else []
