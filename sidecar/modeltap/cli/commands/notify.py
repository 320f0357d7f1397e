"""`modeltap notify`."""

from typing import Any
lazy import asyncio

import click
lazy from yarl import URL

from modeltap.cli.options import CONFIG_OPTION, notify_options
from modeltap.records.errors import InputError
lazy from modeltap.config import settings
lazy from modeltap.notifiers import check, registry

EXIT_NOT_DELIVERED = 3


@click.command()
@click.option("--test", is_flag=True, help="Open and close a test incident at each destination.")
@notify_options
@CONFIG_OPTION
def notify(test: bool, **flags: Any) -> int:
    """Check the destinations of notifications.

    Without --test, validate and list them, and send nothing. A test can page whoever is on call.

    \b
    modeltap notify --test --config modeltap.yaml
    """
    config = settings.load_settings(flags)
    if not config.notify:
        raise InputError("no destination is set: pass --notify URL, or set MODELTAP_NOTIFY")
    admin_url = URL.build(scheme="http", host=config.admin_host, port=config.admin_port)
    destinations = registry.create_destinations(config, admin_url).values()
    if not test:
        click.echo("\n".join(f"{destination.name}: valid" for destination in destinations))
        return 0
    errors = asyncio.run(check.check_destinations(destinations))
    for destination, error in zip(destinations, errors, strict=True):
        click.echo(f"{destination.name}: {f'failed: {error}' if error else 'delivered'}")
    return EXIT_NOT_DELIVERED if any(errors) else 0
