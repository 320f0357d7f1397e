"""`modeltap accept`."""

import shlex
from typing import Any

import click

from modeltap.cli.options import admin_options
from modeltap.records.errors import InputError
lazy from modeltap.cli.admin_client import AdminClient
lazy from modeltap.config import settings


@click.command()
@click.argument("name", metavar="ID")
@click.option(
    "--incident", is_flag=True, help="Treat ID as an incident ID and accept all its findings."
)
@click.option("--undo", is_flag=True, help="Restore the previous baseline and reopen the finding.")
@admin_options
def accept(name: str, incident: bool, undo: bool, url: str | None, **flags: Any) -> int:
    """Close a finding, and make the new behaviour the baseline.

    `modeltap findings` lists the IDs. If the admin port requires a token, set MODELTAP_ADMIN_TOKEN.

    \b
    modeltap accept 5f1c0a2e9b7d3c41
    modeltap accept --incident 5f1c0a2e9b7d3c41
    modeltap accept --undo 5f1c0a2e9b7d3c41
    """
    admin = AdminClient(url, settings.load_settings(flags))
    if undo:
        for finding_id in admin.list_accepted_finding_ids(name) if incident else [name]:
            click.echo(f"Reopened {admin.undo_accept(finding_id)}")
        return 0
    ids = [finding.id for finding in admin.list_incident_findings(name)] if incident else [name]
    if not ids:
        raise InputError(f"cannot accept {name}: no open finding has this incident ID")
    for finding_id in ids:
        click.echo(f"Accepted {(accepted := admin.accept_finding(finding_id))}")
    if any(finding.pages for finding in admin.list_incident_findings(accepted.incident)):
        command = f"modeltap accept --incident {accepted.incident}"
        command += f" --url {shlex.quote(url)}" if url else ""
        click.echo(f"Its incident is still open. To accept the rest: {command}", err=True)
    return 0
