"""Call attributes that come from the headers and the host, in any dialect."""

import re
from functools import lru_cache

from modeltap.dialects.values import sanitize_identifier
from modeltap.records import Call, Headers

MAX_TRACESTATE_CHARS = 512  # the length that W3C Trace Context requires vendors to propagate

# A gateway's ID has the lowest priority: provider support needs the provider's ID.
_REQUEST_ID_HEADERS = (
    "request-id",
    "x-request-id",
    "apim-request-id",
    "x-amzn-requestid",
    "x-debug-trace-id",
    "x-litellm-call-id",
)
# LiteLLM forwards the provider's headers with the prefix `llm_provider-`.
_SERVED_MODEL_HEADERS = (
    "x-ms-served-model",
    "openai-model",
    "llm_provider-x-ms-served-model",
    "llm_provider-openai-model",
)
_REGION_HEADERS = ("x-ms-region", "llm_provider-x-ms-region")
_BEDROCK_TIER, _BEDROCK_SPEED = (
    "x-amzn-bedrock-service-tier",
    "x-amzn-bedrock-performanceconfig-latency",
)
_URL_HOST = re.compile(r"\w+://(?:[^/?#]*@)?([\w.:-]+)")
_BETA_HEADERS = ("anthropic-beta", "openai-beta")
# Betas that change billing, transport or routing, but not what the model sees.
_BOOKKEEPING_BETAS = (
    "prompt-caching",
    "extended-cache-ttl",
    "cache-diagnosis",
    "files-api",
    "token-counting",
    "message-batches",
    "oauth",
    "user-profiles",
    "fast-mode",
    "message-threads",
    "server-side-fallback",
    "fallback-credit",
)

# `gen_ai.provider.name` by host suffix.
_PROVIDERS = {
    ".openai.com": "openai",
    ".anthropic.com": "anthropic",
    ".openai.azure.com": "azure.ai.openai",
    ".cognitiveservices.azure.com": "azure.ai.openai",
    ".ai.azure.com": "azure.ai.inference",
    ".generativelanguage.googleapis.com": "gcp.gemini",
    "aiplatform.googleapis.com": "gcp.vertex_ai",  # after a region and a hyphen
    ".mistral.ai": "mistral_ai",
    ".cohere.com": "cohere",
    ".cohere.ai": "cohere",
    ".deepseek.com": "deepseek",
    ".groq.com": "groq",
    ".x.ai": "x_ai",
    ".perplexity.ai": "perplexity",
    ".moonshot.ai": "moonshot_ai",
    ".moonshot.cn": "moonshot_ai",
    ".ml.cloud.ibm.com": "ibm.watsonx.ai",
}


@lru_cache(maxsize=256)
def get_provider(host: str) -> str:
    """Return the provider of `host`, or "" if it is unknown."""
    host = f".{host.lower()}"
    if host.startswith(".bedrock") and host.endswith((".amazonaws.com", ".api.aws")):
        return "aws.bedrock"
    return next((name for suffix, name in _PROVIDERS.items() if host.endswith(suffix)), "")


def select_request_headers(headers: Headers) -> Headers:
    """Return the headers that parsing reads. They include no credentials."""
    names = (
        *("content-encoding", "traceparent", "tracestate", "user-agent"),
        *("x-modeltap-route", "x-modeltap-segment", *_BETA_HEADERS),
    )
    return {name: headers[name] for name in names if name in headers}


def parse_request_headers(call: Call, headers: Headers) -> None:
    call.traceparent = sanitize_identifier(headers.get("traceparent"))
    call.tracestate = sanitize_identifier(headers.get("tracestate"), MAX_TRACESTATE_CHARS)
    call.route = sanitize_identifier(headers.get("x-modeltap-route"))
    call.segment = sanitize_identifier(headers.get("x-modeltap-segment"))
    call.sdk = sanitize_identifier(headers.get("user-agent"))
    for name in _BEDROCK_TIER, _BEDROCK_SPEED:
        if value := headers.get(name):
            call.prompt.requested_backend += f"{name}={sanitize_identifier(value)} "
    for name in _BETA_HEADERS:
        if value := headers.get(name):
            for beta in sorted({item.strip() for item in value.split(",")}):
                if beta and not beta.startswith(_BOOKKEEPING_BETAS):
                    call.prompt.other_inputs += f"{name}={sanitize_identifier(beta)}\n".encode()


def parse_response_headers(call: Call, headers: Headers) -> None:
    call.request_id = _get_first_header(headers, _REQUEST_ID_HEADERS)
    answer = call.answer
    _parse_gateway_headers(call, headers)
    # The body may only echo a deployment name, while the header has the versioned model.
    answer.model = _get_first_header(headers, _SERVED_MODEL_HEADERS) or answer.model
    answer.host = answer.host or sanitize_identifier(headers.get("x-inference-provider"))
    answer.region = answer.region or _get_first_header(headers, _REGION_HEADERS)
    answer.speed = answer.speed or sanitize_identifier(headers.get(_BEDROCK_SPEED))
    answer.service_tier = (
        sanitize_identifier(headers.get(_BEDROCK_TIER))
        or answer.service_tier
        or sanitize_identifier(headers.get("azureai-processed-tier"))
    )


def _parse_gateway_headers(call: Call, headers: Headers) -> None:
    fallbacks = headers.get("x-litellm-attempted-fallbacks", "")
    call.fell_back = call.answer.fell_back or fallbacks.lstrip("0").isdecimal()
    if not (model := sanitize_identifier(headers.get("x-litellm-model-name"))):
        call.deployment = sanitize_identifier(headers.get("x-litellm-model-id"))
        return
    # The deployment's ID is a hash that includes its key, so it changes when that is rotated.
    # Of its URL only the host is used, because the rest can contain a key.
    host = _URL_HOST.match(headers.get("x-litellm-model-api-base", ""))
    call.deployment = sanitize_identifier(f"{model}@{host[1]}" if host else model)
    if call.answer.model in ("", call.prompt.model, call.pinned_to):  # LiteLLM echoes the alias
        call.answer.model = model


def _get_first_header(headers: Headers, names: tuple[str, ...]) -> str:
    for name in names:
        if value := headers.get(name):
            return sanitize_identifier(value)
    return ""
