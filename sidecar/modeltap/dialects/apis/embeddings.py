"""Every provider's embeddings. Identifiers and counts are parsed, but not inputs or vectors."""

import re

from msgspec import Raw, field

from modeltap.dialects.apis._bedrock import apply_usage_headers
from modeltap.dialects.apis._openai import AZURE_DEPLOYMENT
from modeltap.dialects.content import ABSENT
from modeltap.dialects.dialect import Dialect, Reader
from modeltap.dialects.lenient import Decoder, Wire
from modeltap.dialects.limits import MAX_VALUES
from modeltap.dialects.values import parse_token_count, sanitize_identifier
from modeltap.records import Headers, Prompt
from modeltap.records.call import EMBEDDINGS

_MIN_VECTOR_BYTES = 256  # the decoder skips shorter vectors just as fast


class _Request(Wire):
    model: str | None = None


class _TokenCounts(Wire):
    prompt_tokens: float | None = None
    input_tokens: float | None = None
    prompt_token_count: float | None = field(default=None, name="promptTokenCount")


class _Meta(Wire):
    billed_units: _TokenCounts | None = None


class _Response(Wire):
    id: str | None = None
    model: str | None = None
    data: Raw = ABSENT
    embedding: Raw = ABSENT
    embeddings: Raw = ABSENT
    predictions: Raw = ABSENT
    usage: _TokenCounts | None = None
    usage_metadata: _TokenCounts | None = field(default=None, name="usageMetadata")
    meta: _Meta | None = None
    prompt_eval_count: float | None = None
    error: Wire | str | None = None


_REQUEST = Decoder(_Request)
_RESPONSE = Decoder(_Response)


def _parse_prompt(data: bytes) -> Prompt:
    return Prompt(model=sanitize_identifier(_REQUEST.decode(data).model).removeprefix("models/"))


def _strip_vectors(data: bytes) -> bytes:
    """Empty each long array that contains no string, by searching instead of parsing."""
    segments, start, position = [], 0, 0
    for _ in range(MAX_VALUES):
        if (end := data.find(b"]", position)) < 0:
            break
        if end - position > _MIN_VECTOR_BYTES:
            vector_start = data.rfind(b"[", position, end) + 1
            if vector_start and data.find(b'"', vector_start, end) < 0:
                segments.append(data[start:vector_start])
                start = end
        position = end + 1
    return b"".join([*segments, data[start:]])


class _Reader(Reader):
    def parse_headers(self, headers: Headers) -> None:
        apply_usage_headers(self.answer.usage, headers)

    def parse_document(self, data: bytes) -> None:
        response, answer = _RESPONSE.decode(_strip_vectors(data)), self.answer
        answer.id, answer.model = response.id or "", response.model or ""
        vectors = response.data or response.embedding or response.embeddings
        self.answered = bool(vectors or response.predictions)
        self.failed = bool(response.error)
        billed = response.meta and response.meta.billed_units
        counts = response.usage or response.usage_metadata or billed or _TokenCounts()
        count = counts.prompt_tokens or counts.input_tokens or counts.prompt_token_count
        if count := count or response.prompt_eval_count:
            answer.usage.input = parse_token_count(count)

    def parse_event(self, data: bytes) -> bool:
        self.parse_document(data)
        return False


def _build_dialect(provider: str, path: str) -> Dialect:
    return Dialect(
        name="embeddings",
        operation=EMBEDDINGS,
        provider=provider,
        path=re.compile(path),
        parse_prompt=_parse_prompt,
        create_reader=_Reader,
    )


OLLAMA = _build_dialect("ollama", r"/api/embed(?:dings)?$")
OPENAI = _build_dialect("openai", AZURE_DEPLOYMENT + "/embeddings$")
COHERE = _build_dialect("cohere", r"/v[12]/embed$")
BEDROCK = _build_dialect("aws.bedrock", r"/model/(?=.*embed)(?P<model>.+)/invoke$")
VERTEX = _build_dialect(
    "gcp.vertex_ai",
    r"/publishers/[^/]+/models/(?=[^/]*embed)(?P<model>[^/]+)(?::|%3[Aa])(?:predict|embedContent)$",
)
GEMINI = _build_dialect(
    "gcp.gemini", r"/models/(?P<model>[^/]+)(?::|%3[Aa])(?:embedContent|batchEmbedContents)$"
)
