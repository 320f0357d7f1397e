"""The options of `modeltap inject`."""

from dataclasses import dataclass

from modeltap.config.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Options:
    image: str
    settings: Settings  # only the upstreams, the two ports and the interception settings are used
    containers: tuple[str, ...] = ()  # empty selects all
    disregard: tuple[str, ...] = ()  # names that the preflight checks skip
    service: str = ""
    environment: str = ""
