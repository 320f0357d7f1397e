"""Compares two runs' headers field by field."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from modeltap.evals.records import Header
from modeltap.util.text import format_count

# Only "request" fields can be replayed with their previous values.
type FieldCategory = Literal["request", "route", "surroundings", "provider"]

FIELDS: dict[str, tuple[str, FieldCategory]] = {
    "resolved_models": ("model that answered", "provider"),
    "fingerprints": ("fingerprint", "provider"),
    "model": ("model requested", "request"),
    "api": ("API", "route"),
    "endpoint": ("endpoint", "route"),
    "region": ("region", "route"),
    "suite_hash": ("suite hash", "request"),
    "parameters": ("parameter", "request"),
    "tool_hashes": ("tool", "request"),
    "sdk_versions": ("SDK", "surroundings"),
    "fixtures": ("fixture", "surroundings"),
}
HASH_FIELDS, HASH_CHARS = ("suite_hash", "tool_hashes", "fixtures"), 12


@dataclass(frozen=True)
class Field:
    name: str
    category: FieldCategory
    before: str
    after: str
    changed: bool

    @property
    def cells(self) -> list[str]:
        return [self.name, self.before, self.after, "changed" if self.changed else "same"]


def compare_headers(before: Header, after: Header) -> list[Field]:
    """Return every field of either header, the changed ones first."""
    return sorted(
        [*_compare_fields(before, after), _compare_prompts(before, after)],
        key=lambda f: not f.changed,
    )


def _compare_fields(before: Header, after: Header) -> Iterator[Field]:
    for attribute, (label, category) in FIELDS.items():
        old, new = (_flatten_value(label, getattr(header, attribute)) for header in (before, after))
        length = HASH_CHARS if attribute in HASH_FIELDS else None
        for name in old | new:
            old_text, new_text = old.get(name, "-"), new.get(name, "-")
            yield Field(name, category, old_text[:length], new_text[:length], old_text != new_text)


def _flatten_value(label: str, value: Any) -> dict[str, str]:
    if isinstance(value, Mapping):
        return {f"{label} {key}": _format_value(item) for key, item in value.items()}
    if isinstance(value, tuple):
        value = ", ".join(sorted(value))
    return {label: value} if value else {}


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True, default=str)


def _compare_prompts(before: Header, after: Header) -> Field:
    old, new = before.prompt_hashes, after.prompt_hashes
    edited = sum(old[name] != new[name] for name in old.keys() & new.keys())
    new_text = format_count(len(new), "case") + (f", {edited:,} edited" if edited else "")
    return Field("prompts", "request", format_count(len(old), "case"), new_text, old != new)
