"""Stores a scheduler's state as one versioned JSON file."""

import logging
import os
import time
from pathlib import Path

import msgspec

from modeltap.records.errors import check_format_version

log = logging.getLogger(__name__)


def load_state[State](path: Path, version: int, initial: State, exhausted: State) -> State:
    """Return `initial` if `path` is missing, and `exhausted` (no budget left) if it is corrupt."""
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=dict[str, object])
        check_format_version(path, stored.get("version"), version)
        return msgspec.convert(stored, type(initial))
    except FileNotFoundError:
        return initial
    except msgspec.DecodeError:
        pass
    backup_path = path.rename(path.with_name(f"unreadable-{time.time_ns()}-{path.name}"))
    log.error(
        "%s is unreadable: its state is lost, and today's budget counts as spent", backup_path
    )
    return exhausted


def save_state(state: object, path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (temporary_path := path.with_suffix(".draft")).open("wb") as file:
        file.write(msgspec.json.encode(state))
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(path)
