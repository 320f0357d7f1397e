"""`modeltap findings`."""

from typing import Any
lazy import json

import click

from modeltap.cli.options import admin_options
lazy from modeltap.cli.admin_client import AdminClient
lazy from modeltap.config import settings


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list, as in /api/findings.")
@admin_options
def findings(as_json: bool, url: str | None, **flags: Any) -> int:
    """List the open findings of a running sidecar or hub.

    Exits 1 if a provider has changed a model, 0 if not, and 2 if modeltap is unreachable.

    \b
    modeltap findings
    modeltap findings --json --url http://hub.internal:9464
    """
    open_findings = AdminClient(url, settings.load_settings(flags)).list_open_findings()
    if as_json:
        click.echo(json.dumps([finding.document for finding in open_findings]))
    else:
        click.echo("\n\n".join(map(str, open_findings)) or "No finding is open.")
    return int(any(finding.pages for finding in open_findings))
