"""The features of a call: numbers, identifiers and keyed sketches, without text."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from modeltap.records.token_counts import TokenCounts

OBSERVATION_VERSION = 1  # increment whenever the same call would produce a different sketch
MAX_LABELS = 4
MAX_REQUEST_ID_CHARS = 128

# The instrumentation that reported a call to a hub. It is "" for a call that modeltap relayed.
type Source = Literal["", "opentelemetry", "openllmetry", "openinference", "ai_sdk", "litellm"]
type DefectMask = Annotated[int, Meta(ge=0, lt=1 << 32)]


class StreamKey(Struct, frozen=True, order=True, kw_only=True):
    """Identifies the calls whose responses are expected to share a distribution."""

    environment: str = ""
    service: str = ""
    upstream: str = ""
    model: str  # as requested
    route: str = ""


class Shape(Struct, frozen=True, kw_only=True):
    """Counts and flags of one response, from which the named statistics are computed."""

    chars: int = 0  # code points of the visible text, unstripped
    sentences: int = 0
    hedges: int = 0
    disclaimers: int = 0
    apologies: int = 0
    refusal: bool = False
    figure: bool = False  # it contains a number, excluding list numbering
    direct: bool = False  # it opens with the answer, not with a preamble, an apology or a hedge
    headings: int = 0
    list_items: int = 0
    bold: int = 0
    code_blocks: int = 0
    tables: int = 0
    json_expected: bool = False  # JSON was requested, or the text starts like JSON
    json_valid: bool = False
    tool_calls: int = 0
    truncated: bool = False


class Request(Struct, frozen=True, kw_only=True, gc=False):
    """Request features for attributing a change. Hashes and sketches are keyed."""

    whole: int  # the hash of the request, identical for a retry
    turn: int  # the hash of the last turn
    follows: int | None  # the `turn` of an earlier call, if this one continues its conversation
    setup: bytes  # a sketch of the application's instructions, tools, parameters and SDK
    question: bytes  # a sketch of the last turn
    chars: int  # of the last turn
    language: str  # of the last turn, approximate
    link: int | None = None  # None from modeltap 0.1, which sends none of the following fields
    parent: int | None = None  # the `link` of the conversation's previous call
    follows_tool: bool = False
    inputs: bytes = b""  # a sketch of the inputs that `setup` does not cover
    templates: Annotated[bytes, Meta(max_length=256)] = b""  # a sketch of long templates
    undated_question: bytes = b""  # `question` with its dates erased, if it has any


class Label(Struct, frozen=True, array_like=True, gc=False):
    """A short field of a JSON answer. `name` is "" unless the request declares key and value."""

    field: int
    value: int
    name: str


class Reply(Struct, frozen=True, kw_only=True, gc=False):
    """Features of a complete response."""

    shape: Shape
    whole: int  # the hash of the response
    id: int | None  # the hash of the provider's response ID, which a cache repeats
    sketch: bytes  # its wording, layout and structure
    tools: tuple[str, ...] = ()  # the names of the first tools called
    labels: tuple[Label, ...] = ()
    # Masks of `Defect.bit`. A defect that was not checked for is neither present nor absent.
    checked_defects: DefectMask = 0
    defects: DefectMask = 0


class Observation(Struct, frozen=True, kw_only=True, gc=False):
    """One call. Its size does not grow with the call's."""

    version: int = OBSERVATION_VERSION
    key_id: str  # hashes and sketches can be compared only under one key and version
    sender: str  # with `sequence`, identifies duplicates and gaps
    sequence: int
    stream: StreamKey
    time: float
    trace_id: str = ""
    request_id: Annotated[str, Meta(max_length=MAX_REQUEST_ID_CHARS)] = ""  # the provider's
    response_model: str = ""
    fingerprint: str = ""
    segment: str = ""
    deployment: str = ""
    backend: str = ""  # the serving host, tier, speed and region, as "host=a, tier=b"
    requested_backend: int = 0  # the hash of what the request asked for of those, or 0
    fell_back: bool = False
    pinned_to: str = ""
    error: str = ""
    unread: str = ""
    duration: float | None = None
    time_to_first_chunk: float | None = None
    output_tokens: int | None = None
    token_counts: TokenCounts | None = None
    source: Source = ""
    stopped_early: bool | None = None  # by the token limit or a filter; None if there is a `reply`
    request: Request | None = None  # both None if the call failed or could not be parsed
    reply: Reply | None = None
    # The monitor sets these two. Calls of one conversation are not independent samples.
    conversation: int = 0
    turn_index: int = 0
