"""Mock models for probes."""

import json
import zlib

from tests.support.llm import MockError


def get_hashed_token(request, salt=""):
    """A deterministic model. Another `salt` gives another model."""
    return f"t{zlib.crc32((request.prompt + salt).encode()) % 7}"


def build_logprob_model(offset=0):
    """Its first token is constant, and `offset` moves the second token's log probability."""

    def build_reply(request):
        margin = 0.5 + zlib.crc32(request.prompt.encode()) % 100 / 100 + offset
        top = [{"token": "a", "logprob": -0.5}, {"token": "b", "logprob": -0.5 - margin}]
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": "a"},
            "logprobs": {"content": [top[0] | {"top_logprobs": top}]},
        }
        document = {"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 1}}
        return MockError(200, body=json.dumps(document).encode())

    return build_reply
