"""The pin file: the model ID that a suite was last tested on."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec
import yaml
from msgspec import Struct

from modeltap.config.yaml_file import Document
from modeltap.evals.records import Run
from modeltap.evals.suite import convert_value
from modeltap.records.errors import InputError, check_format_version
from modeltap.util.text import format_timestamp

VERSION = 1
PREAMBLE = "# Written by `modeltap canary pin`, and enforced by `modeltap canary check`.\n"


class Pin(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: int = VERSION
    model: str  # as requested
    resolved_models: tuple[str, ...] = ()  # empty until a run is pinned
    run: str = ""  # the run that tested them
    tested: str = ""

    @classmethod
    def from_run(cls, run: Run) -> Pin:
        header = run.header
        if not header.resolved_models:
            raise InputError(f"run {header.id} has no answer that names a model")
        return cls(
            model=header.model,
            resolved_models=header.resolved_models,
            run=header.id,
            tested=format_timestamp(header.started),
        )

    def describe_mismatch(self, model_ids: Collection[str]) -> str:
        """Return "expected X, got Y", or "" if all `model_ids` are pinned."""
        unexpected = [model for model in model_ids if model not in self.resolved_models]
        expected = " or ".join(self.resolved_models)
        return f"expected {expected}, got {' and '.join(unexpected)}" if unexpected else ""

    def to_yaml(self) -> str:
        return PREAMBLE + yaml.safe_dump(msgspec.to_builtins(self), sort_keys=False)


def get_pin_path(suite_path: Path) -> Path:
    return suite_path.with_suffix(".pin.yaml")


def load(path: Path) -> Pin | None:
    """Return None if the file is missing or pins no model."""
    if not path.exists():
        return None
    document = Document(path)
    check_format_version(path, _get_version(document), VERSION)
    if _get_version(document) != str(VERSION):
        raise document.build_error(["version"], f"expected a pin file with `version: {VERSION}`")
    pin = convert_value(document, (), document.value, Pin)
    return pin if pin.resolved_models else None


def save(pin: Pin, path: Path) -> None:
    """Overwrite a corrupt file (after a merge conflict, say), but not a newer format."""
    version = None
    with suppress(InputError):
        version = _get_version(Document(path))
    check_format_version(path, version, VERSION)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        temporary_path.write_text(pin.to_yaml(), encoding="utf-8")
        temporary_path.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _get_version(document: Document) -> object:
    return document.value.get("version") if isinstance(document.value, dict) else None
