"""One module per dialect. To add one, add a file that defines a `Dialect` for each of its paths.

Modules whose names start with an underscore contain shared code.
"""

import re
from importlib import import_module
from pkgutil import iter_modules

from modeltap.dialects.dialect import Dialect

DIALECTS: tuple[Dialect, ...] = tuple(
    value
    for module in iter_modules(__path__)
    if not module.name.startswith("_")
    for value in vars(import_module(f"{__name__}.{module.name}")).values()
    if isinstance(value, Dialect)
)


def match_dialect(path: str) -> tuple[Dialect, re.Match[str]] | None:
    """Return the dialect whose pattern matches `path`, and the match."""
    for dialect in DIALECTS:
        if match := dialect.path.search(path.removesuffix("/")):
            return dialect, match
    return None
