"""A lock beside the pins file, which shows whether a running relay reads that file."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def mark_in_use(pins_path: Path) -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(OSError):  # the directory may be missing, or a read-only ConfigMap
            (lock_path := _get_lock_path(pins_path)).touch(0o600)
            fcntl.flock(stack.enter_context(lock_path.open("rb")), fcntl.LOCK_SH)
        yield


def is_in_use(pins_path: Path) -> bool:
    try:
        with _get_lock_path(pins_path).open("r+b") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _get_lock_path(pins_path: Path) -> Path:
    return pins_path.parent / f".{pins_path.name}.lock"
