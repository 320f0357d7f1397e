"""Selects the module of `destinations` that handles each URL of the `notify` setting."""

import importlib
import pkgutil
from dataclasses import dataclass

from yarl import URL

from modeltap.config.settings import Settings
from modeltap.notifiers import destinations
from modeltap.notifiers.base import Notifier, NotifierOptions
from modeltap.records.errors import InputError
from modeltap.util.tls import create_client_context

MODULES = {
    module.name: importlib.import_module(f"{destinations.__name__}.{module.name}")
    for module in pkgutil.iter_modules(destinations.__path__)
}


@dataclass(frozen=True)
class Destination:
    name: str  # as "webhook-2": the module, and the URL's position. It replaces the URL in output
    notifier: Notifier


def create_destinations(settings: Settings, admin_url: URL) -> dict[str, Destination]:
    """Return a destination for each distinct URL, by URL."""
    options = NotifierOptions(
        settings.get_external_url() or admin_url,
        settings.notify_secret,
        create_client_context(settings.ca_file),
    )
    return {
        url: _create_destination(url, settings.notify.index(url) + 1, options)
        for url in settings.notify
    }


def _create_destination(url: str, position: int, options: NotifierOptions) -> Destination:
    prefix = f"notify URL {position}"
    if not url.isprintable() or " " in url:
        raise InputError(f"{prefix} contains whitespace or a control character")
    match_lengths = {
        name: match.end()
        for name, module in MODULES.items()
        if (match := module.URL_PATTERN.match(url))
    }
    if not match_lengths:
        formats = "; ".join(module.URL_FORMAT for module in MODULES.values())
        raise InputError(f"{prefix} has an unsupported scheme. Expected one of: {formats}")
    name = max(match_lengths, key=match_lengths.__getitem__)
    try:
        return Destination(f"{name}-{position}", MODULES[name].create_notifier(url, options))
    except ValueError:  # its message may quote the URL
        raise InputError(f"{prefix} is malformed. Expected {MODULES[name].URL_FORMAT}") from None
