"""Loads only the used parts of a library whose packages import all of their modules."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def defer_nested_imports() -> Iterator[None]:
    """Treat every top-level import of the modules that the block loads as `lazy`."""
    previous_mode = sys.get_lazy_imports()
    sys.set_lazy_imports("all")
    try:
        yield
    finally:
        sys.set_lazy_imports(previous_mode)
