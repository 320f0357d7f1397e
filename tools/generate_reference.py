"""Write the reference pages for commands, settings and metrics. Run it with `make docs`."""

import ast
import asyncio
import inspect
import logging
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click
import msgspec
from prometheus_client import CollectorRegistry
from yarl import URL

from modeltap.cli import modeltap
from modeltap.config import guard
from modeltap.config.phrases import Phrases
from modeltap.config.probes import ProbeSettings
from modeltap.config.settings import Settings
from modeltap.exporters.prometheus.call_metrics import LABELS as CALL_LABELS
from modeltap.exporters.prometheus.finding_metrics import STREAM_LABELS
from modeltap.extensions.board.metrics import BoardCollector
from modeltap.service import run_hub, run_sidecar

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "docs/reference"
MARKER = "<!-- `make docs` generates everything below. -->\n"
SERVER_COMMANDS = "serve", "run", "hub"
SETTING_SECTIONS = {
    "Top level": Settings,
    "`phrases`": Phrases,
    "`probes[]`": ProbeSettings,
    "`guard`": guard.GuardSettings,
    "`guard.judge`": guard.JudgeSettings,
    "`guard.budget`": guard.Budget,
    "`guard.routes.ROUTE`": guard.Policy,
    "`guard.routes.ROUTE.rules[]`": guard.Rule,
}
LABEL_SETS = {"CALL": CALL_LABELS, "STREAM": STREAM_LABELS}


def format_entry(name: str, description: str, default: object = None) -> str:
    """Format a list item. A trailing `[default: X]` in `description` replaces `default`."""
    if match := re.fullmatch(r"(.*?) ?\[default: (.*)\]", description):
        description, default = match.groups()
    description = description.removesuffix(" May be repeated.")
    heading = name if default is None else f"{name} ({default})"
    return f"- {heading}: {description}" if description else f"- {heading}"


def walk_commands(group: click.Command, prefix: str = "") -> Iterator[tuple[str, click.Command]]:
    for word, command in getattr(group, "commands", {}).items():
        yield prefix + word, command
        yield from walk_commands(command, f"{prefix}{word} ")


def list_options(command: click.Command) -> list[click.Option]:
    return [parameter for parameter in command.params if isinstance(parameter, click.Option)]


def format_option(option: click.Option) -> str:
    value = "" if option.is_flag else option.make_metavar(click.Context(modeltap))
    value += "..." if option.multiple else ""
    flags = "/".join([*option.opts, *option.secondary_opts])
    name = f"`{flags} {value}`" if value else f"`{flags}`"
    return format_entry(name, option.help or "", "required" if option.required else None)


def generate_commands() -> Iterator[str]:
    """Options that several commands share appear once, and the servers' on the settings page."""
    commands = dict(walk_commands(modeltap))
    options = {
        name: [] if name in SERVER_COMMANDS else list_options(command)
        for name, command in commands.items()
    }
    counts = Counter(format_option(option) for group in options.values() for option in group)
    yield "## Shared options"
    yield "\n".join(entry for entry, count in counts.items() if count > 1)
    for name, command in commands.items():
        arguments = [
            parameter.make_metavar(click.Context(command))
            for parameter in command.params
            if isinstance(parameter, click.Argument)
        ]
        shared = [f"`{o.opts[0]}`" for o in options[name] if counts[format_option(o)] > 1]
        yield f"## `{' '.join([name, *arguments])}`"
        summary = " ".join(command.help.partition("\n\n")[0].split())
        yield f"{summary} Shared: {', '.join(shared)}." if shared else summary
        yield "\n".join(e for e in map(format_option, options[name]) if counts[e] == 1)


def read_field_docstrings(struct_type: type) -> dict[str, str]:
    (definition,) = ast.parse(inspect.getsource(struct_type)).body
    return {
        field.target.id: " ".join(following.value.value.split())
        for field, following in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(following, ast.Expr)
    }


def format_default(field: msgspec.structs.FieldInfo) -> str | None:
    if field.required:
        return "required"
    if isinstance(field.default, bool | int | float | str) and field.default != "":
        return str(field.default).lower() if isinstance(field.default, bool) else str(field.default)
    return None


def generate_settings() -> Iterator[str]:
    flags = {
        option.name: option
        for name in reversed(SERVER_COMMANDS)
        for option in list_options(modeltap.commands[name])
    }
    for title, struct_type in SETTING_SECTIONS.items():
        docstrings, entries = read_field_docstrings(struct_type), []
        for field in msgspec.structs.fields(struct_type):
            name, description = f"`{field.name}`", docstrings.get(field.name)
            if description is None:  # raises KeyError if the setting has no flag either
                flag = flags[field.name]
                name, description = f"{name}, `{flag.opts[0]}`", flag.help
            entries.append(format_entry(name, description, format_default(field)))
        yield from (f"## {title}", "\n".join(entries))


async def collect_registries(directory: Path) -> list[CollectorRegistry]:
    """Start each kind of server with all components on. Their only peer is a closed local port."""
    closed_url = "http://127.0.0.1:1"
    ports: dict[str, Any] = {"port": 0, "admin_port": 0, "grpc_port": 0}
    judge = guard.JudgeSettings(api="openai", model="judge", endpoint=closed_url)
    standalone = Settings(
        state_dir=directory / "standalone",
        guard=guard.GuardSettings(judge=judge, routes={"*": guard.Policy()}),
        canaries=(directory / "absent.yaml",),
        probes=(ProbeSettings(api="openai", endpoint=closed_url, daily_calls=1400),),
        board=closed_url,
        notify=(closed_url,),
        **ports,
    )
    with_hub = Settings(state_dir=directory / "sidecar", hub=closed_url, key="k" * 16, **ports)
    servers = (
        run_sidecar(standalone, {"": URL(closed_url)}),
        run_sidecar(with_hub, {"": URL(closed_url)}),
        run_hub(Settings(state_dir=directory / "hub", **ports)),
    )
    registries = []
    for server in servers:
        async with server as context:
            registries.append(context.registry)
    return registries


def format_metrics(collectors: Iterable[Any]) -> Iterator[str]:
    # prometheus_client has no public accessor for the label names of a metric without samples.
    for collector in collectors:
        for family in collector.collect():
            if not family.name.startswith("modeltap_"):
                continue
            source = collector if hasattr(collector, "_labelnames") else family
            labels = ",".join(source._labelnames)
            for alias, names in LABEL_SETS.items():
                labels = labels.replace(",".join(names), alias)
            name = family.name + ("_total" if family.type == "counter" else "")
            yield format_entry(
                f"`{name}{{{labels}}}`" if labels else f"`{name}`",
                f"{family.documentation.removesuffix('.')}.",
                "histogram" if family.type == "histogram" else None,
            )


def generate_metrics() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as directory:
        registries = asyncio.run(collect_registries(Path(directory)))
    collectors = [
        collector for registry in registries for collector in registry._collector_to_names
    ]
    collectors.append(BoardCollector(SimpleNamespace(models=()), {}))
    yield " ".join(
        f"`{alias}` stands for `{','.join(names)}`." for alias, names in LABEL_SETS.items()
    )
    yield "\n".join(sorted(set(format_metrics(collectors))))


GENERATORS = {
    "commands.md": generate_commands,
    "settings.md": generate_settings,
    "metrics.md": generate_metrics,
}


def render_page(name: str) -> str:
    """Return the page's hand-written introduction, followed by its generated part."""
    introduction = (OUTPUT_DIRECTORY / name).read_text().partition(MARKER)[0]
    return introduction + MARKER + "".join(f"\n{block}\n" for block in GENERATORS[name]() if block)


if __name__ == "__main__":
    logging.disable()  # the servers report that their peer is unreachable
    for variable in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[variable]  # the servers must not export anything
    for page_name in GENERATORS:
        (OUTPUT_DIRECTORY / page_name).write_text(render_page(page_name))
