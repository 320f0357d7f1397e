"""The relay: forwards bytes unchanged, then submits a size-limited copy for analysis."""

lazy from modeltap.receivers.proxy.relay import Relay
lazy from modeltap.receivers.proxy.upstream import Upstreams

__all__ = ["Relay", "Upstreams"]
