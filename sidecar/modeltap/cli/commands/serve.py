"""`modeltap serve`."""

from typing import Any

import click

from modeltap.cli.help import Command
from modeltap.cli.options import sidecar_options
lazy from modeltap.cli import serving
lazy from modeltap.config import settings


@click.command(cls=Command)
@sidecar_options
def serve(**flags: Any) -> int:
    """Relay calls and monitor the answers, until stopped.

    \b
    modeltap serve
    export ANTHROPIC_BASE_URL=http://127.0.0.1:8787/anthropic
    export OPENAI_BASE_URL=http://127.0.0.1:8787/openai/v1
    """
    config = settings.load_settings(flags)
    upstreams = config.get_upstream_urls()
    return serving.run_serve(config, upstreams)
