"""Help output in titled sections, with the basic commands and options first."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import ClassVar

import click

type Row = tuple[str, str]
type Sections = Mapping[str, Sequence[str]]  # option or command names, by section title
MAX_SHORT_HELP_CHARS = 200


class Command(click.Command):
    """Lists options by section. Those in no section come first."""

    sections: ClassVar[Sections] = {
        "If a base URL is not enough": ("intercept", "intercept_hosts", "trust_dir", "sign_aws"),
        "Optional parts": ("hub", "pins_file", "canaries", "board"),
    }

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = {str(p.name): row for p in self.get_params(ctx) if (row := p.get_help_record(ctx))}
        _write_sections(formatter, "Options", rows, self.sections)


class Group(click.Group):
    """Lists commands by section. Those in no section come first."""

    sections: Sections = MappingProxyType({})

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = {
            name: (name, command.get_short_help_str(MAX_SHORT_HELP_CHARS))
            for name, command in self.commands.items()
        }
        _write_sections(formatter, "Commands", rows, self.sections)


def _write_sections(
    formatter: click.HelpFormatter, default_title: str, rows: dict[str, Row], sections: Sections
) -> None:
    titled_rows = {
        title: [rows.pop(name) for name in names if name in rows]
        for title, names in sections.items()
    }
    for title, section_rows in {default_title: [*rows.values()], **titled_rows}.items():
        if section_rows:
            with formatter.section(title):
                formatter.write_dl(section_rows)
