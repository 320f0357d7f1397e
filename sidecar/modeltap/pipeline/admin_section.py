"""The interface through which a component adds to the admin port."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources.abc import Traversable
from typing import Any, Protocol

from aiohttp import web


class PageRequest(Protocol):
    now: float

    @property
    def search(self) -> str: ...


@dataclass(frozen=True)
class AdminSection:
    """A section of the status page, rendered on a worker thread, and its API routes."""

    template: Traversable  # NAME.html, where NAME is the section's address
    get_variables: Callable[[PageRequest], Mapping[str, Any]] = lambda request: {}
    routes: Sequence[web.RouteDef] = ()  # any method but GET is authorised like accepting a finding
    get_headlines: Callable[[float], Sequence[str]] = lambda now: ()  # the most severe first

    @property
    def name(self) -> str:
        return self.template.name.removesuffix(".html")
