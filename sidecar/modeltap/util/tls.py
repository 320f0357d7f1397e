"""TLS client configuration."""

import ssl
from pathlib import Path

from modeltap.records.errors import InputError


def create_client_context(ca_file: Path | None) -> ssl.SSLContext:
    """Create a context that trusts the system's roots and the certificates in `ca_file`."""
    context = ssl.create_default_context()
    if ca_file:
        try:
            context.load_verify_locations(ca_file)
        except OSError as error:
            raise InputError(f"cannot read certificates from {ca_file}: {error.strerror}") from None
    return context
