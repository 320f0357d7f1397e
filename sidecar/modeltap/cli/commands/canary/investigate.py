"""`modeltap canary investigate`."""

from pathlib import Path
from typing import Any
lazy import json

import click
lazy from msgspec.structs import replace

from modeltap.cli.commands.canary import _options
lazy from modeltap.cli.admin_client import AdminClient
lazy from modeltap.config import settings
lazy from modeltap.evals.archive import Archive
lazy from modeltap.evals.probe import archive as probe_archive
lazy from modeltap.evals.suite import load
lazy from modeltap.extensions.canary import evidence, investigation, pin_file
lazy from modeltap.extensions.canary.evidence import terminal
lazy from modeltap.extensions.pins import usage_lock


@click.command()
@click.option(
    "--good", metavar="RUN", help="The last good run. [default: the last before a change]"
)
@click.option("--snapshot", metavar="MODEL", help="[default: the model that answered in that run]")
@click.option(
    "--reruns",
    type=click.IntRange(1, 1000),
    default=20,
    metavar="N",
    help="Calls for each failing case. [default: 20]",
)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Evidence directory. [default: evidence/RUN, beside the archive]",
)
@click.option(
    "--pins-file",
    metavar="FILE",
    help="The relay's pins file, for the printed `modeltap pin` command.",
)
@click.option("--incident", metavar="ID", help="Add this live incident to the evidence.")
@click.option(
    "--url",
    metavar="URL",
    help="The admin port, for --incident and the printed `modeltap pin` command.",
)
@_options.suite_option
@_options.archive_option
@_options.add_limit_options
@_options.config_option
@_options.json_option
def investigate(
    good: str | None,
    snapshot: str | None,
    reruns: int,
    out: Path | None,
    pins_file: str | None,
    incident: str | None,
    url: str | None,
    suite_path: Path,
    archive_path: Path,
    config: str | None,
    as_json: bool,
    **limits: Any,
) -> int:
    """Find out whether a change is the provider's or ours, and write the evidence.

    Compares the alias and the snapshot with the last good run, and reruns the failing cases. The
    caps apply to all those calls together. Exits 0 if nothing changed, 1 if something did, 2 for
    bad input, and 3 if it is inconclusive.

    \b
    modeltap canary investigate
    modeltap canary investigate --incident 5f1c0a2e9b7d3c41 --url http://hub.internal:9464
    modeltap canary investigate --good previous --snapshot gpt-4o-2024-08-06
    """
    relay_settings = settings.load_settings({"config": config, "pins_file": pins_file})
    suite = load(suite_path)
    suite = replace(suite, limits=_options.merge_limit_flags(suite, limits))
    live_incident = None
    if incident:  # first, so that a wrong ID costs no calls
        live_incident = AdminClient(url, relay_settings).get_incident(
            incident, evidence.LiveIncident
        )
    if out:
        evidence.create_empty_directory(out)
    with Archive(archive_path) as archive, terminal.report_progress() as progress:
        result = investigation.run_investigation(
            suite,
            archive,
            good=good,
            snapshot=snapshot,
            pin=pin_file.load(pin_file.get_pin_path(suite_path)),
            reruns=reruns,
            phrases=relay_settings.phrases,
            progress=progress,
        )
        directory = out or archive_path.parent / "evidence" / result.today.after.header.id
        probe_archive_path = relay_settings.state_dir / probe_archive.FILE_NAME
        evidence.write_evidence(result, archive, directory, live_incident, probe_archive_path)
    if as_json:
        click.echo(json.dumps(result.to_dict() | {"evidence": str(directory)}))
    else:
        # Without --pins-file, `modeltap pin` fails unless a relay uses the file that it resolves.
        pins_path = relay_settings.get_pins_path().absolute()
        pin_flags = ["--pins-file", str(pins_path)] if usage_lock.is_in_use(pins_path) else []
        terminal.print_investigation(result, directory, ["--url", url] if url else pin_flags)
    return result.exit_code
