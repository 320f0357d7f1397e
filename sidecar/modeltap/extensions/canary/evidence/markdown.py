"""Renders the evidence as Markdown. All external text is escaped or fenced."""

import re
from collections.abc import Iterable, Iterator

from modeltap.extensions.canary.evidence import content
from modeltap.extensions.canary.investigation import Investigation
from modeltap.util.text import escape_unprintable

_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def render(investigation: Investigation, sections: Iterable[content.Section]) -> str:
    return "\n\n".join(_render_blocks(investigation, sections)) + "\n"


def _render_blocks(
    investigation: Investigation, sections: Iterable[content.Section]
) -> Iterator[str]:
    yield f"# {_escape_inline(investigation.today.after.header.model)}: {investigation.headline}"
    yield _escape_inline(investigation.reason)
    for section in sections:
        yield f"## {section.title}"
        separator = ["---"] * len(section.columns)
        yield "\n".join(map(_render_row, [section.columns, separator, *section.rows]))
        if section.note:
            yield section.note
    yield "## What this does not establish"
    yield "\n".join(f"- {limitation}" for limitation in content.list_limitations(investigation))
    if examples := content.build_examples(investigation):
        yield "## Paired outputs, the most telling first"
    for example in examples:
        yield f"### {_escape_inline(example.case)} ({_escape_inline(', '.join(example.labels))})"
        yield _render_code_block(example.request)
        for side in example.sides:
            yield f"**{side.title}:** {_escape_inline(side.metadata)}"
            yield _render_code_block(side.text)
            yield from (f"Failed: {_escape_inline(failure)}" for failure in side.failures)
    yield "Times are in UTC. Every request and response of these runs is in `raw/`."


def _render_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(_escape_inline, cells))} |"


def _escape_inline(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", escape_unprintable(text))


def _render_code_block(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
