"""`modeltap hub`."""

from typing import Any

import click

from modeltap.cli.help import Command
from modeltap.cli.options import hub_options
lazy from modeltap.cli import serving
lazy from modeltap.config import settings

OTLP_HTTP_PORT = 4318


@click.command(cls=Command)
@hub_options
def hub(**flags: Any) -> int:
    """Analyse sidecars' observations, GenAI spans and LiteLLM's logs, until stopped.

    \b
    modeltap hub
    MODELTAP_KEY=... modeltap serve --hub http://127.0.0.1:4318
    """
    config = settings.load_settings(flags, defaults={"port": OTLP_HTTP_PORT})
    return serving.run_hub(config)
