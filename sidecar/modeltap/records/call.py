"""A parsed, provider-neutral exchange. Absent values are "", None or empty."""

from collections.abc import Callable

from msgspec import Struct, field

from modeltap.records.exchange import Server

type Parameter = str | int | float

EMBEDDINGS = "embeddings"  # the only operation whose responses have no text


class Attachment(Struct, frozen=True):
    """An input that modeltap cannot read: an image, a file, audio or video."""

    media_type: str  # as "image/png", or only "image" if the request says no more
    size: int  # in bytes as sent; 0 for a URL or a file ID
    digest: int  # of the data, URL or ID. It is not keyed


class Prompt(Struct, kw_only=True):
    """The parsed request."""

    model: str = ""
    system: str = ""  # the system and developer instructions
    first_turn: str = ""  # the text of the first user message, which every later turn repeats
    last_turn: str = ""  # the text being answered: the last user message, or tool results
    previous_turn: str = ""  # the `last_turn` of the conversation's previous call
    follows_tool: bool = False  # `last_turn` is tool results
    history_digest: int = 0  # of the messages before `last_turn`, such as few-shot examples
    prefill: str = ""  # the start of the answer, if the application wrote it
    attachments: list[Attachment] = []  # of `last_turn` and of the first user message
    turns: int = 0  # message count, excluding instructions
    conversation: str = ""  # the provider's ID of the conversation, if the request has one
    previous_response: str = ""  # the ID of the answer that this request continues
    tools: bytes = b""  # the tool definitions and output schema, as sent
    wants_json: bool = False
    stream: bool = False
    background: bool = False  # the answer may come in a later GET
    fallback_models: list[str] = []  # that a router may use in place of `model`
    # Named as under `gen_ai.request.`: temperature, top_p, top_k, max_tokens, seed,
    # frequency_penalty, presence_penalty, choice.count and reasoning.level.
    parameters: dict[str, Parameter] = {}
    steering: bytes = b""  # other settings that affect the response, as sent; may contain text
    # Every remaining field that the model may see: stored prompts, cached content, unknown ones.
    other_inputs: bytes = b""
    requested_backend: str = ""  # the hosts, tier, speed or region that the request asks for


class ToolCall(Struct):
    name: str = ""
    arguments: str = ""  # JSON, unless it is malformed or the tool takes free text


class Usage(Struct, kw_only=True):
    input: int | None = None  # including cached tokens
    output: int | None = None  # including reasoning tokens
    cache_read: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None


class Answer(Struct, kw_only=True):
    """The parsed response. Text, tool calls and the flags describe the first choice."""

    id: str = ""
    model: str = ""
    fingerprint: str = ""
    service_tier: str = ""
    host: str = ""  # the provider that a router chose
    speed: str = ""
    region: str = ""
    fell_back: bool = False  # a model from the request's list of fallbacks answered
    text: str = ""  # visible text, excluding reasoning and the refusal field
    tool_calls: list[ToolCall] = []  # client-side tool calls only
    refused: bool = False  # the provider marked it as a refusal, or filtered it
    truncated: bool = False  # it reached the token limit
    finish_reasons: list[str] = []  # one per choice, as the provider sent it
    usage: Usage = field(default_factory=Usage)


class Call(Struct, kw_only=True):
    server: Server
    time: float
    dialect: str = ""  # "" for an unsupported API
    operation: str = ""  # `gen_ai.operation.name`
    provider: str = ""  # `gen_ai.provider.name`
    prompt: Prompt = field(default_factory=Prompt)
    answer: Answer = field(default_factory=Answer)
    status: int = 0
    error: str = ""  # `error.type`: a short code from a small set, never a message
    unread: str = ""  # why the call could not be parsed; it may have succeeded
    duration: float | None = None
    time_to_first_chunk: float | None = None
    request_id: str = ""  # the provider's request ID, for support tickets
    traceparent: str = ""
    tracestate: str = ""
    route: str = ""  # from `x-modeltap-route`
    segment: str = ""  # from `x-modeltap-segment`
    sdk: str = ""  # the client's `user-agent`
    deployment: str = ""  # where the organisation's own gateway sent the call
    fell_back: bool = False  # that gateway's first choice failed
    pinned_to: str = ""  # the snapshot that a pin substituted for `prompt.model`
    service: str = ""  # this and the next two are set by receivers of other programs' telemetry
    environment: str = ""
    trace_id: str = ""
    span_id: str = ""  # of the span or log entry that reported the call
    parent_span_id: str = ""
    on_span: Callable[[str], None] | None = None  # see `Exchange.on_span`
