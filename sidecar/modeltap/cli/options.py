"""Flags that several commands share."""

import math
from collections.abc import Callable
from typing import Any

import click

type Command = Callable[..., int]

CONFIG_OPTION = click.option("--config", metavar="FILE", help="A YAML file of settings.")
NOTIFY_OPTIONS = [
    click.option(
        "--notify",
        multiple=True,
        metavar="URL",
        help="Send incidents to Slack, Teams, Discord, e-mail, PagerDuty or a webhook. "
        "May be repeated.",
    ),
    click.option(
        "--external-url",
        metavar="URL",
        help="The status page's address, for links. [default: the admin port's]",
    ),
]
SHARED_OPTIONS = [
    click.option("--host", metavar="ADDRESS", help="The listen address. [default: 127.0.0.1]"),
    click.option(
        "--admin-port",
        metavar="PORT",
        help="The port of the status page, API and metrics. [default: 9464]",
    ),
    click.option(
        "--admin-host", metavar="ADDRESS", help="The admin listen address. [default: 127.0.0.1]"
    ),
    click.option(
        "--state-dir",
        metavar="DIR",
        help="The state directory, for one process at a time. "
        "[default: $XDG_STATE_HOME/modeltap or ~/.local/state/modeltap]",
    ),
    *NOTIFY_OPTIONS,
    click.option(
        "--canary",
        "canaries",
        multiple=True,
        metavar="SUITE",
        help="Run this canary suite on a schedule, and when a finding opens. May be repeated.",
    ),
    click.option("--board", metavar="URL", help="Add this board's corroboration to findings."),
    CONFIG_OPTION,
]
HUB_OPTIONS = [
    click.option("--port", metavar="PORT", help="The port for OTLP over HTTP. [default: 4318]"),
    click.option(
        "--grpc-port", metavar="PORT", help="The port for OTLP over gRPC. [default: 4317]"
    ),
]
SIDECAR_OPTIONS = [
    click.option(
        "--upstream",
        multiple=True,
        metavar="[NAME=]URL",
        help="Relay /NAME/... to URL, or every path if there is no name. May be repeated. "
        "[default: /anthropic, /openai and /gemini]",
    ),
    click.option(
        "--intercept",
        is_flag=True,
        default=None,
        help="Be an HTTPS_PROXY that decrypts calls to LLM hosts, so that no base URL changes.",
    ),
    click.option(
        "--intercept-host",
        "intercept_hosts",
        multiple=True,
        metavar="HOST[:PORT]",
        help="Also decrypt this host, or *.DOMAIN. May be repeated.",
    ),
    click.option(
        "--pins-file",
        metavar="FILE",
        help="The pins file, reloaded on change. [default: pins.yaml in the state directory]",
    ),
    click.option(
        "--trust-dir",
        metavar="DIR",
        help="For --intercept's certificates. Set it if applications run as another user. "
        "[default: trust in the state directory, or temporary for run]",
    ),
    click.option(
        "--ca-file", metavar="FILE", help="More PEM certificates to trust for outbound TLS."
    ),
    click.option(
        "--sign-aws",
        is_flag=True,
        default=None,
        help="Re-sign Bedrock calls with modeltap's own AWS credentials. On loopback only.",
    ),
    click.option(
        "--hub",
        metavar="URL",
        help="Send observations to this hub or Collector, and keep no state. Needs MODELTAP_KEY.",
    ),
    click.option("--port", metavar="PORT", help="The relay's port. [default: 8787]"),
]


def _combine_options(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def add_options(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add_options


sidecar_options = _combine_options(*SIDECAR_OPTIONS, *SHARED_OPTIONS)
hub_options = _combine_options(*HUB_OPTIONS, *SHARED_OPTIONS)
notify_options = _combine_options(*NOTIFY_OPTIONS)
admin_options = _combine_options(
    click.option("--url", metavar="URL", help="The admin port's URL. [default: from the settings]"),
    CONFIG_OPTION,
)


class NumberRange(click.FloatRange):
    """A FloatRange that also rejects `nan`, which passes click's bound comparisons."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number.", param, ctx)
        return number
