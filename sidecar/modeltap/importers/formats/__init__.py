"""One module per log format. To add one, add a file that defines a subclass of `Importer`.

Modules whose names start with an underscore hold code that several formats share.
"""

from importlib import import_module
from inspect import getmembers, isclass
from pkgutil import iter_modules

from modeltap.importers.importer import Importer


def discover_importers() -> list[type[Importer]]:
    """Return the importer classes in matching order: by module name, with fallbacks last."""
    names = (module.name for module in iter_modules(__path__) if not module.name.startswith("_"))
    importers = [
        member
        for module in (import_module(f"{__name__}.{name}") for name in names)
        for _, member in getmembers(module, isclass)
        if issubclass(member, Importer) and member.__module__ == module.__name__
    ]
    return sorted(importers, key=lambda importer: importer.is_fallback)
