"""A mock chat completions API whose models can be swapped at run time."""

import json
import secrets
from collections.abc import Generator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from random import Random

from e2e.observability import Handler, serve_handler
from tests.support import traffic

FAILURE_RATE = 0.01
FAILING_SEED = "fail"
DEFAULT_TOPIC = "garden"


@dataclass
class Alias:
    model_id: str
    weights: traffic.Model = traffic.PLAIN


@contextmanager
def serve_provider(aliases: Mapping[str, Alias]) -> Generator[str]:
    """Serve `aliases`. A request's `metadata` may hold its topic and the seed of its answer."""

    class Api(Handler):
        def do_POST(self) -> None:  # noqa: N802
            request = json.loads(self.read())
            defaults = {"topic": DEFAULT_TOPIC, "seed": str(request["messages"])}
            metadata = defaults | request.get("metadata", {})
            alias, random = aliases[request["model"]], Random(metadata["seed"])
            if random.random() < FAILURE_RATE or metadata["seed"] == FAILING_SEED:
                return self.send_body('{"error": {"type": "server_error"}}', 500)
            text = alias.weights(random, traffic.Question(metadata["topic"], ""))
            part = "delta" if request.get("stream") else "message"
            content = {part: {"role": "assistant", "content": text}}
            answer = {
                "id": secrets.token_hex(12),
                "model": alias.model_id,
                "system_fingerprint": "fp_steady",
                "choices": [{"index": 0, **content, "finish_reason": "stop"}],
                "usage": {"prompt_tokens": 20, "completion_tokens": len(text.split())},
            }
            if request.get("stream"):
                events = f"data: {json.dumps(answer)}\n\ndata: [DONE]\n\n"
                return self.send_body(events, content_type="text/event-stream")
            return self.send_body(json.dumps(answer))

    with serve_handler(Api) as url:
        yield url
