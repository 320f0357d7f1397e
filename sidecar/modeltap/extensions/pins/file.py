"""The pins file: `ALIAS: SNAPSHOT`, or a mapping of `snapshot`, `retires` and `upstream`."""

import os
from datetime import UTC, date, datetime
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace
lazy import yaml

from modeltap.records.errors import InputError, check_format_version
from modeltap.util.text import format_count
lazy from modeltap.config import yaml_file

VERSION = 1
MAX_PINS = 1000
WARNING_DAYS = 30

Name = Annotated[str, Meta(pattern=r"^[!-~]+\Z", max_length=200)]


class Pin(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    snapshot: Name
    retires: date | None = None
    upstream: Annotated[str, Meta(pattern=r"^[A-Za-z0-9.:_-]*\Z")] = ""  # a host; "" matches all

    def is_retiring_soon(self, today: date) -> bool:
        return self.retires is not None and (self.retires - today).days <= WARNING_DAYS

    def has_retired(self, today: date) -> bool:
        return self.retires is not None and self.retires <= today

    def format_status(self, alias: str, today: date) -> str:
        scope = f" at {self.upstream}" if self.upstream else ""
        if self.has_retired(today):
            return f"{alias}{scope} is not pinned: {self.snapshot} retired on {self.retires}"
        days = (self.retires - today).days if self.retires else 0
        retirement = (
            f", which retires on {self.retires}, in {format_count(days, 'day')}" if days else ""
        )
        return f"{alias}{scope} is pinned to {self.snapshot}{retirement}"


def get_utc_date() -> date:
    return datetime.now(UTC).date()


def read_pins(path: Path) -> dict[str, Pin]:
    """Return the pins by alias. A missing file has no pins."""
    if not os.path.lexists(path):
        return {}
    document = yaml_file.read_yaml(path) or {}
    if isinstance(document, dict):
        check_format_version(path, version := document.pop("version", str(VERSION)), VERSION)
        if version != str(VERSION):
            raise InputError(f"{path}: `version` is the file format version and must be {VERSION}")
    if not isinstance(document, dict) or len(document) > MAX_PINS:
        raise InputError(
            f"{path} must hold up to {MAX_PINS:,} pins, one `ALIAS: SNAPSHOT` per line"
        )
    return {alias: parse_pin(alias, value, f"{path}: ") for alias, value in document.items()}


def parse_pin(alias: Any, value: Any, error_prefix: str = "") -> Pin:
    try:
        msgspec.convert(alias, Name)
        pin = msgspec.convert(value if isinstance(value, dict) else {"snapshot": value}, Pin)
    except msgspec.ValidationError as error:
        raise InputError(
            f"{error_prefix}bad pin of {alias!r}: {error}. A pin has a model ID as its snapshot, "
            "and may have retires: YYYY-MM-DD and upstream: HOST"
        ) from None
    if pin.snapshot == alias:  # it would count as a mitigation and resolve an alert
        raise InputError(
            f"{error_prefix}{alias} cannot be pinned to itself: expected a snapshot ID"
        )
    return replace(pin, upstream=pin.upstream.lower())


def build_new_pin(
    alias: str, snapshot: str, retires: str | None, upstream: str, today: date
) -> Pin:
    pin = parse_pin(alias, {"snapshot": snapshot, "retires": retires, "upstream": upstream})
    if pin.has_retired(today):
        raise InputError(f"retires {retires} is not in the future, so the pin would have no effect")
    return pin


def write_pin(path: Path, alias: str, pin: Pin | None) -> None:
    """Set the pin of `alias`, or remove it if `pin` is None. Preserve other lines and comments."""
    path = path.resolve()
    expected = read_pins(path)
    if expected.pop(alias, None) is None and not pin:
        raise InputError(f"{path} has no pin of {alias}")
    if pin and len(expected) >= MAX_PINS:
        raise InputError(f"{path} has {MAX_PINS:,} pins, which is the limit")
    try:
        text = path.read_text("utf-8-sig") if path.exists() else f"version: {VERSION}\n"
        text = _remove_entry(text, alias)
        if pin:
            expected[alias] = pin
            fields = msgspec.to_builtins(pin, builtin_types=[date])
            text += yaml.safe_dump({alias: fields if len(fields) > 1 else pin.snapshot})
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as temporary:
            temporary.write(text)
        _replace_file(Path(temporary.name), path, expected)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot edit {path}: {getattr(error, 'strerror', error)}") from None


def _remove_entry(text: str, alias: str) -> str:
    lines = [f"{line}\n" for line in text.splitlines()]
    for name, value in getattr(yaml.compose(text), "value", ()):
        if name.value == alias:
            last = value.value[-1][1] if isinstance(value, yaml.MappingNode) else value
            del lines[name.start_mark.line : last.end_mark.line + 1]
    return "".join(lines)


def _replace_file(temporary: Path, path: Path, expected: dict[str, Pin]) -> None:
    try:
        is_valid = read_pins(temporary) == expected
    except InputError:
        is_valid = False
    if not is_valid:
        temporary.unlink()
        raise InputError(f"{path} has a YAML layout that modeltap cannot edit: edit it manually")
    temporary.chmod(path.stat().st_mode if path.exists() else 0o644)
    temporary.replace(path)
