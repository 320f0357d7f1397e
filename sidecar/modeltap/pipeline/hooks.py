"""The interfaces through which an extension intercepts a relayed call."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from modeltap.records import Exchange, Headers


class ResponseOverride(NamedTuple):
    headers: Mapping[str, str]  # to add
    body: bytes | None = None  # replaces the provider's body; uncompressed
    rejection: str = ""  # if set, the client gets only an error with this message


# Returns the rewritten request body, or None to leave it unchanged.
type RequestRewriter = Callable[[bytes], bytes | None]


class RequestHook(Protocol):
    """Intercepts one call. Its methods never raise."""

    buffers_response: bool
    rewrite_request: RequestRewriter | None

    async def inspect_response(self, exchange: Exchange) -> ResponseOverride: ...

    def skip_inspection(self, reason: str) -> ResponseOverride:
        """The response cannot be inspected. Return a rejection, or headers that report `reason`."""

    def finalize_exchange(self, exchange: Exchange) -> Exchange:
        """Return the exchange to submit for analysis."""


# Returns the hook, if any, for a request's method, path and headers.
type HookFactory = Callable[[str, str, Headers], RequestHook | None]
# Returns the pinned snapshot, if any, for an upstream's host and an alias.
type PinResolver = Callable[[str, str], str | None]


@dataclass
class RelayHooks:
    """The hooks registered by extensions. An empty set adds no overhead to a call."""

    factories: list[HookFactory] = field(default_factory=list)
    pin_resolver: PinResolver | None = None

    def create_hook(self, method: str, path: str, headers: Headers) -> RequestHook | None:
        """A call has at most one hook: that of the first factory to return one."""
        for factory in self.factories:
            if hook := factory(method, path, headers):
                return hook
        return None
