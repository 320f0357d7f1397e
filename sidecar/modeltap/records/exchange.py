"""One request and its response, as bytes and timings."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec import Struct

# Size limit of a body that is copied for analysis, before and after decompression. It is the
# largest request that Anthropic accepts. Larger bodies are relayed without analysis.
MAX_BODY_BYTES = 32 << 20

CLIENT_DISCONNECTED = "client_disconnected"

type Headers = Mapping[str, str]  # keys are lower case
type BodyChunks = Iterable[bytes]  # as received, still compressed; can be iterated repeatedly


class SizedChunks:
    """`BodyChunks` whose `size` in bytes is known without iterating, which may decompress them."""

    __slots__ = ("size",)
    size: int


class Server(Struct, frozen=True):
    """The upstream of an exchange."""

    name: str  # the `upstream` label of streams and metrics
    host: str
    port: int


class Exchange(Struct, frozen=True, kw_only=True):
    server: Server
    method: str
    path: str  # as sent upstream, without the query, which can hold keys
    request_headers: Headers
    request_body: BodyChunks | None  # None if too large to copy
    status: int = 0  # 0 if no response was received
    response_headers: Headers = {}
    response_body: BodyChunks | None = ()
    arrivals: Sequence[float] = ()  # arrival of each `response_body` chunk, relative to `time`
    time: float  # request arrival, in seconds since the epoch
    duration: float
    failure: str = ""  # why it was aborted, such as CLIENT_DISCONNECTED or "upstream_reset"
    pinned_to: str = ""  # the model that replaced the request's model upstream
    on_span: Callable[[str], None] | None = None  # receives the span's `traceparent`, or ""


class DeferredExchanges(Struct, frozen=True):
    """A segment of a multi-call connection. Segments are parsed in order, off the event loop."""

    server: Server
    read: Callable[[], Iterable[Exchange]]  # returns the exchanges that this segment completes
    size: int = 0  # bytes retained; a segment of size 0 is never dropped


# Submits for analysis. Returns False if the queue is full.
type ExchangeSink = Callable[[Exchange | DeferredExchanges], bool | None]
