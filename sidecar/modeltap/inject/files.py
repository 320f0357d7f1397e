"""Reads and writes manifest files."""

import json
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from modeltap.records.errors import InputError

STANDARD_INPUT = "standard input"
MAX_BYTES = 32 << 20  # the largest charts render to about 5 MB


class ManifestFile(NamedTuple):
    text: str
    encoding: str


def read_manifest(name: str) -> ManifestFile:
    try:
        with sys.stdin.buffer if name == STANDARD_INPUT else Path(name).open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(f"{name} is larger than {MAX_BYTES >> 20} MB")
        encoding = json.detect_encoding(data)  # YAML has the same rules
        return ManifestFile(data.decode(encoding), encoding)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"{name} is not text in UTF-8 or UTF-16") from None


def join_documents(texts: Sequence[str]) -> str:
    if len(texts) == 1:
        return texts[0]
    return "".join("---\n" + text.removesuffix("\n") + "\n" for text in texts)


def replace_files(files: Mapping[str, ManifestFile]) -> None:
    """Write all temporary files before renaming any, so that a full disk loses no data."""
    with ExitStack() as stack:
        temporary_paths = {}
        try:
            for name, file in files.items():
                path = Path(name).resolve()
                directory = stack.enter_context(tempfile.TemporaryDirectory(dir=path.parent))
                temporary_paths[path] = temporary_path = Path(directory, path.name)
                temporary_path.write_bytes(file.text.encode(file.encoding))
                shutil.copymode(path, temporary_path)
            for path, temporary_path in temporary_paths.items():
                temporary_path.replace(path)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None
