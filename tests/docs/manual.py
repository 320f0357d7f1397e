"""Parsed Markdown of the README and the manual."""

import re
from collections import Counter
from functools import cache
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
MANUAL_PAGES = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL_PAGES]


def get_page_id(page):
    return str(page.relative_to(ROOT))


@cache
def parse_tokens(page):
    blocks = MarkdownIt("commonmark").enable("table").parse(page.read_text())
    return [token for block in blocks for token in (block, *(block.children or ()))]


def find_fences(page, *languages):
    return [
        token for token in parse_tokens(page) if token.type == "fence" and token.info in languages
    ]


def collect_examples(language):
    return [
        pytest.param(fence.content, id=f"{get_page_id(page)}:{fence.map[0] + 1}")
        for page in PAGES
        for fence in find_fences(page, language)
    ]


def find_code_spans(page):
    return [token.content for token in parse_tokens(page) if token.type == "code_inline"]


def find_table_keys(page):
    """Return the code spans in the first column of the page's tables."""
    cells = re.findall(r"^\|([^|]+)\|", page.read_text(), re.MULTILINE)
    return {name for cell in cells for name in re.findall(r"`([^`]+)`", cell)}


@cache
def compute_anchors(page):
    """Compute heading anchors with GitHub's algorithm."""
    page_anchors, counts = set(), Counter()
    for opening, title in zip(parse_tokens(page), parse_tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            name = re.sub(r"[^\w\- ]", "", title.content.lower()).replace(" ", "-")
            page_anchors.add(f"{name}-{counts[name]}" if counts[name] else name)
            counts[name] += 1
    return page_anchors
