"""Resolves a suite's base URL and the variable that holds its key."""

import os
import re

from yarl import URL

from modeltap.evals.apis import APIS
from modeltap.evals.records import Api
from modeltap.records.errors import InputError
from modeltap.util.addresses import PROVIDERS, parse_base_url

BEDROCK_KEY_VARIABLE = "AWS_BEARER_TOKEN_BEDROCK"
_REGION = r"[a-z]+(?:-[a-z]+)+-\d+"
_BEDROCK_HOST = re.compile(
    rf"(?:[\w-]+\.)?bedrock-runtime(?:-fips)?\.({_REGION})\.(?:vpce\.)?"
    r"(?:amazonaws\.com(?:\.cn)?|api\.aws)"
)
# The part of a pasted URL that the client appends itself.
_PATH_SUFFIXES = {
    "anthropic": "(/v1(/messages)?)?",
    "gemini": "(/models)?",
    "openai": "(/chat/completions)?",
    "responses": "(/responses)?",
}


def resolve_endpoint(api: Api, endpoint: str, key_env: str, region: str = "") -> tuple[str, str]:
    """Return the base URL and the name of the API key's environment variable.

    The provider's key is sent to another host only if `key_env` names it.
    """
    if api == "bedrock":
        return _resolve_bedrock_endpoint(endpoint, key_env, region)
    provider_name = APIS[api].provider
    provider = PROVIDERS[provider_name]
    url = parse_base_url(endpoint, "endpoint") if endpoint else provider
    is_provider = url.origin() == provider
    endpoint = re.sub(f"{_PATH_SUFFIXES[api]}/*$", "", str(url), count=1)
    if is_provider and provider_name == "openai":
        endpoint = str(provider / "v1")
    elif api == "gemini" and not re.search(r"/v1(alpha|beta1?)?(/|$)", url.path):
        endpoint += "/v1"  # the default version of Google's SDK
    return endpoint, key_env or (f"{provider_name.upper()}_API_KEY" if is_provider else "")


def get_bedrock_region(endpoint: str) -> str:
    """Return the region of `endpoint`, or "" if it is not one of Amazon's own."""
    url = URL(endpoint)
    match = _BEDROCK_HOST.fullmatch(url.host or "")
    return match[1] if match and url.scheme == "https" else ""


def _resolve_bedrock_endpoint(endpoint: str, key_env: str, region: str) -> tuple[str, str]:
    if not endpoint and not re.fullmatch(_REGION, region):
        raise InputError("`api: bedrock` needs a `region`, such as us-east-1, or an `endpoint`")
    endpoint = endpoint or f"https://bedrock-runtime.{region}.amazonaws.com"
    endpoint = str(parse_base_url(endpoint, "endpoint")).rstrip("/")
    # As in boto3, an API key takes precedence over AWS credentials.
    if not key_env and get_bedrock_region(endpoint) and os.environ.get(BEDROCK_KEY_VARIABLE):
        key_env = BEDROCK_KEY_VARIABLE
    return endpoint, key_env
