"""Discovers the detectors."""

from importlib import import_module
from pkgutil import iter_modules
from typing import get_args

from modeltap import detectors
from modeltap.detectors.base import Detector
from modeltap.records import Kind


def _discover_detectors() -> list[type[Detector]]:
    """They run in the order of their kinds, then of their names."""
    classes = {
        value
        for module in iter_modules(detectors.__path__, f"{detectors.__name__}.")
        for value in vars(import_module(module.name)).values()
        if isinstance(value, type) and issubclass(value, Detector) and "spec" in vars(value)
    }
    kinds = get_args(Kind.__value__)
    return sorted(classes, key=lambda cls: (kinds.index(cls.spec.kind), cls.spec.name))


DETECTORS = _discover_detectors()
