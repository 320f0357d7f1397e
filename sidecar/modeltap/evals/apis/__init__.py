"""The APIs that a suite can call. Each module translates a case to one API's request body.

A case is written as for Chat Completions. A value in any other form is sent unchanged.
"""

from collections.abc import Callable
from typing import NamedTuple

from modeltap.evals.apis import anthropic, bedrock, gemini, openai_chat, responses
from modeltap.evals.apis.portable import JsonObject
from modeltap.evals.records import Api, Case


class ApiSpec(NamedTuple):
    provider: str
    path: str  # appended to the endpoint
    build_body: Callable[[Case], JsonObject]


APIS: dict[Api, ApiSpec] = {
    "anthropic": ApiSpec("anthropic", "/v1/messages", anthropic.build_body),
    "bedrock": ApiSpec("bedrock", "/model/{model}/converse", bedrock.build_body),
    "gemini": ApiSpec("gemini", "/models/{model}:generateContent", gemini.build_body),
    "openai": ApiSpec("openai", "/chat/completions", openai_chat.build_body),
    "responses": ApiSpec("openai", "/responses", responses.build_body),
}


def build_request(api: Api, model: str, case: Case) -> JsonObject:
    """Return the request body. The transport moves `model` to the path if the API has it there."""
    return APIS[api].build_body(case) | {"model": model}
