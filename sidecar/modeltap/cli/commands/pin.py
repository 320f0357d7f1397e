"""`modeltap pin`."""

from typing import Any

import click

from modeltap.records.errors import InputError
from modeltap.util.text import escape_unprintable
lazy from modeltap.cli.admin_client import AdminClient
lazy from modeltap.config import settings
lazy from modeltap.extensions.pins import file, usage_lock


@click.command()
@click.argument("alias", required=False)
@click.argument("snapshot", required=False)
@click.option("--retires", metavar="YYYY-MM-DD", help="When the provider retires the snapshot.")
@click.option("--upstream", metavar="HOST", help="Pin only the calls to this upstream.")
@click.option("--remove", is_flag=True, help="Remove the pin of ALIAS.")
@click.option(
    "--url", metavar="URL", help="The admin port of a running sidecar, or of a fleet's hub."
)
@click.option(
    "--pins-file",
    metavar="FILE",
    help="The pins file. [default: pins.yaml in the state directory]",
)
@click.option("--state-dir", metavar="DIR", help="The state directory of the running modeltap.")
@click.option("--config", metavar="FILE", help="A YAML file of settings.")
def pin(
    alias: str | None,
    snapshot: str | None,
    retires: str | None,
    upstream: str | None,
    remove: bool,
    url: str | None,
    **flags: Any,
) -> int:
    """Send calls for ALIAS to SNAPSHOT, with no restart.

    Without arguments, list the pins. Without --url, --pins-file or --state-dir, a running modeltap
    must be using the default file. If the admin port requires a token, set MODELTAP_ADMIN_TOKEN.

    \b
    modeltap pin gpt-4o gpt-4o-2024-08-06 --retires 2027-06-30
    modeltap pin --url http://hub.internal:9464 gpt-4o gpt-4o-2024-08-06
    modeltap pin --remove gpt-4o
    """
    if url and (flags["pins_file"] or flags["state_dir"]):
        raise click.UsageError("--url cannot be combined with --pins-file or --state-dir")
    new_pin = None
    if alias and snapshot and not remove:
        new_pin = file.build_new_pin(alias, snapshot, retires, upstream or "", file.get_utc_date())
    elif (alias or remove or retires or upstream) and not (alias and remove and not snapshot):
        raise click.UsageError("expected ALIAS and SNAPSHOT, or --remove and ALIAS")
    resolved_settings = settings.load_settings(flags)
    if url:
        admin = AdminClient(url, resolved_settings)
        if alias:
            admin.write_pin(alias, new_pin)
        _print_pins(admin.list_pins())
        return 0
    path = resolved_settings.get_pins_path()
    if alias:
        if not (flags["pins_file"] or flags["state_dir"] or usage_lock.is_in_use(path)):
            raise InputError(
                f"no running modeltap uses {path}: give its --url, --pins-file or --state-dir"
            )
        file.write_pin(path, alias, new_pin)
    _print_pins(file.read_pins(path))
    if alias:
        click.echo(f"A modeltap that uses {path} reloads it within two seconds.", err=True)
    return 0


def _print_pins(pins: dict[str, file.Pin]) -> None:
    lines = [entry.format_status(alias, file.get_utc_date()) for alias, entry in pins.items()]
    click.echo("\n".join(map(escape_unprintable, lines)) or "Nothing is pinned")
