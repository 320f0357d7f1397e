"""`modeltap inject`."""

import sys
from typing import Any

import click

from modeltap.records.errors import InputError
lazy from modeltap.config import settings
lazy from modeltap.inject import Injection, Options, files
lazy from modeltap.receivers.proxy.intercept.hosts import HostMatcher

PORT = click.IntRange(1024, 65535)  # the sidecar is not root


@click.command()
@click.argument("names", metavar="[FILE]...", nargs=-1)
@click.option(
    "--image", metavar="IMAGE", required=True, help="The modeltap image that you built and pushed."
)
@click.option("-i", "--in-place", is_flag=True, help="Change the files, instead of printing.")
@click.option(
    "-c",
    "--container",
    "containers",
    metavar="NAME",
    multiple=True,
    help="Relay only this container's calls, and skip workloads without it. May be repeated.",
)
@click.option(
    "--upstream",
    metavar="[NAME=]URL",
    multiple=True,
    help="An upstream that replaces the three default providers. May be repeated.",
)
@click.option(
    "--intercept",
    is_flag=True,
    default=None,
    help="Set HTTPS_PROXY and its CA in containers, and keep their base URLs.",
)
@click.option(
    "--intercept-host",
    "intercept_hosts",
    multiple=True,
    metavar="HOST[:PORT]",
    help="Also decrypt this host, or *.DOMAIN. May be repeated.",
)
@click.option(
    "--disregard",
    metavar="NAME",
    multiple=True,
    help="A ConfigMap, Secret, volume or variable to exclude from the preflight checks.",
)
@click.option(
    "--service",
    default="",
    metavar="NAME",
    help="The streams' service. [default: OTEL_SERVICE_NAME, or the workload's name]",
)
@click.option(
    "--environment",
    default="",
    metavar="NAME",
    help="The streams' environment. [default: the workload's own, or its namespace]",
)
@click.option(
    "--port", type=PORT, metavar="PORT", help="The relay's loopback port. [default: 8787]"
)
@click.option(
    "--admin-port", type=PORT, metavar="PORT", help="For probes and scrapes. [default: 9464]"
)
def inject(names: tuple[str, ...], in_place: bool, **flags: Any) -> int:
    """Add the sidecar to the workloads in Kubernetes manifests.

    Reads standard input if no FILE is given. A container's existing base URL becomes the upstream.
    If a preflight check fails, it prints the reason and changes no file.

    \b
    modeltap inject --image IMAGE app.yaml | kubectl apply -f -
    """
    sidecar_flags = "upstream", "port", "admin_port", "intercept", "intercept_hosts"
    overrides = {name: flags.pop(name) for name in sidecar_flags}
    # The local environment does not apply to the pod.
    config = settings.load_settings(overrides, environ={})
    # Validate now: an invalid host would crash the sidecar.
    HostMatcher(config, config.get_upstream_urls().values())
    if config.intercept_hosts and not config.intercept:
        raise InputError("--intercept-host needs --intercept")
    if config.port == config.admin_port:
        raise InputError("--port and --admin-port must differ")
    if flags["image"].split() != [flags["image"]]:
        raise InputError("--image must be an image's name, as NAME:TAG")
    sources = [files.STANDARD_INPUT if name == "-" else name for name in names or ["-"]]
    if files.STANDARD_INPUT in sources and (in_place or (not names and sys.stdin.isatty())):
        raise InputError("FILE is required with --in-place, or if standard input is a terminal")

    originals = {name: files.read_manifest(name) for name in dict.fromkeys(sources)}
    injection = Injection(
        {name: originals[name].text for name in originals}, Options(settings=config, **flags)
    )
    if in_place:
        updated = {
            name: originals[name]._replace(text=text) for name, text in injection.texts.items()
        }
        files.replace_files(
            {name: file for name, file in updated.items() if file != originals[name]}
        )
    else:
        click.echo(files.join_documents([*injection.texts.values()]).encode(), nl=False)
    for note in injection.notes:
        click.echo(f"modeltap: {note}", err=True)
    return 0
