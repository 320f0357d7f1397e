"""Writes the evidence directory with owner-only permissions: it contains prompts and answers."""

from pathlib import Path

from modeltap.evals.archive import Archive
from modeltap.extensions.canary.evidence import content, markdown
from modeltap.extensions.canary.evidence.incident import LiveIncident, build_incident_sections
from modeltap.extensions.canary.evidence.probes import build_probe_sections
from modeltap.extensions.canary.investigation import Investigation
from modeltap.records.errors import InputError
from modeltap.reporting import plots

HIGHLIGHTED_CELLS = "DRIFT", "changed", "change"


def create_empty_directory(directory: Path) -> None:
    """Fail unless `directory` is empty, so that existing evidence is never overwritten."""
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(directory.iterdir()):
            raise InputError(f"{directory} is not empty: choose another directory with --out")
    except OSError as error:
        raise InputError(f"cannot write to {directory}: {error.strerror}") from None


def write_evidence(
    investigation: Investigation,
    archive: Archive,
    directory: Path,
    incident: LiveIncident | None,
    probe_archive_path: Path,
) -> None:
    sections = build_incident_sections(incident) if incident else []
    sections += content.build_sections(investigation)
    sections += build_probe_sections(probe_archive_path, investigation.today.after.header)
    template = plots.build_template_environment(__package__).get_template("page.html")
    page = template.render(
        style=plots.STYLE,
        investigation=investigation,
        sections=sections,
        content=content,
        highlighted_cells=HIGHLIGHTED_CELLS,
    )
    files = {
        "evidence.html": page.encode(),
        "evidence.md": markdown.render(investigation, sections).encode(),
    }
    for name, run in investigation.runs.items():
        files[f"raw/{name}.json"] = archive.export(run.header.id)
    create_empty_directory(directory)
    try:
        (directory / "raw").mkdir()
        for name, data in files.items():
            (directory / name).touch(mode=0o600)
            (directory / name).write_bytes(data)
    except OSError as error:
        raise InputError(f"cannot write to {directory}: {error.strerror}") from None
