"""The installation's key, kept apart from the hashes so that guesses cannot be tested on them."""

import mmap
import os
import re
from contextlib import suppress
from pathlib import Path

KEY_BYTES = 32
KEY_PATTERN = re.compile(rb"[0-9a-f]{%d,}" % (2 * KEY_BYTES))


def read_key(path: Path) -> str | None:
    """Return None if the file is missing or corrupt."""
    with suppress(FileNotFoundError):
        if match := KEY_PATTERN.fullmatch(path.read_bytes().strip()):
            return match[0].decode()
    return None


def write_key(path: Path, key: str) -> None:
    """Replace `path` atomically and durably, with mode 600."""
    temporary_path = path.with_suffix(".tmp")
    temporary_path.touch(0o600)
    with temporary_path.open("w") as file:
        print(key, file=file, flush=True)
        os.fsync(file)
    temporary_path.replace(path)
    directory_descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory_descriptor)
    finally:
        os.close(directory_descriptor)


def erase_keys(path: Path) -> None:
    """Overwrite each byte sequence that has a key's format, in a file that SQLite cannot parse."""
    if not path.stat().st_size:
        return
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        for start, end in [match.span() for match in KEY_PATTERN.finditer(content)]:
            os.pwrite(file.fileno(), b"x" * (end - start), start)
        os.fsync(file)
