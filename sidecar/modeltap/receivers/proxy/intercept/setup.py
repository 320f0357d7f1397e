"""Builds an interceptor from the settings."""

import logging
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial

from yarl import URL

from modeltap.config.settings import Settings
from modeltap.receivers.proxy import Relay
from modeltap.receivers.proxy.intercept import trust
from modeltap.receivers.proxy.intercept.authority import CertificateAuthority
from modeltap.receivers.proxy.intercept.hosts import HostMatcher
from modeltap.receivers.proxy.intercept.interceptor import ConnectionUpstreams, Interceptor
from modeltap.records.errors import InputError
from modeltap.records.exchange import ExchangeSink
from modeltap.util.addresses import is_same_listener
from modeltap.util.outbound_proxy import get_outbound_proxy, is_proxy_exempt

log = logging.getLogger(__name__)


@asynccontextmanager
async def run_interceptor(
    settings: Settings, upstreams: Mapping[str, URL], listener_url: URL
) -> AsyncIterator[Callable[[ExchangeSink], Relay]]:
    """Write the CA certificates, and yield a factory that creates the relay for a sink."""
    hosts = HostMatcher(settings, upstreams.values())
    outbound = get_outbound_proxy(URL("https://example.com"))
    if outbound and is_same_listener(outbound, listener_url):
        raise InputError("HTTPS_PROXY is this modeltap's own address: set it only for applications")
    authority = CertificateAuthority(settings.state_dir, hosts.names)
    directory = settings.get_trust_directory()
    trust.write_certificates(directory, authority.pem, settings.ca_file, os.environ)
    log.info(
        "intercepting as HTTPS_PROXY=%s, for clients that trust %s",
        listener_url,
        directory / trust.BUNDLE,
    )
    no_proxy = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    for url in upstreams.values():
        if url.scheme == "http":
            log.warning("calls to %s are not monitored: only https is intercepted", url.origin())
        elif no_proxy and is_proxy_exempt(url, no_proxy):
            log.warning("calls to %s are not monitored if NO_PROXY exempts them", url.origin())
    connection_upstreams = ConnectionUpstreams(directory / trust.ROOTS)
    try:
        yield partial(Interceptor, hosts, authority, connection_upstreams)
    finally:
        await connection_upstreams.close()
