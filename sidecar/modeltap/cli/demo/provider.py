"""A mock of Anthropic's API that replays recorded answers of two small open models."""

import asyncio
import gzip
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files

import msgspec
from aiohttp import web

RESPONSE_DELAY_SECONDS = 0.04


class RecordedCall(msgspec.Struct):
    prompt: str
    text: str
    stop_reason: str
    input_tokens: int
    output_tokens: int


class Recording(msgspec.Struct):
    system: str
    max_tokens: int
    answers: dict[str, list[RecordedCall]]  # by the name of the model weights

    @staticmethod
    def load() -> Recording:
        compressed = files("modeltap.cli.demo").joinpath("recording.json.gz").read_bytes()
        return msgspec.json.decode(gzip.decompress(compressed), type=Recording)


class MockProvider:
    def __init__(self, recording: Recording) -> None:
        self.weights = self.model_id = ""
        self._answers = {
            (weights, answer.prompt): answer
            for weights, answers in recording.answers.items()
            for answer in answers
        }

    @asynccontextmanager
    async def run_server(self) -> AsyncIterator[str]:
        app = web.Application()
        app.router.add_post("/v1/messages", self._handle_message)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()

    async def _handle_message(self, request: web.Request) -> web.Response:
        answer = self._answers[self.weights, (await request.json())["messages"][-1]["content"]]
        await asyncio.sleep(RESPONSE_DELAY_SECONDS)
        return web.json_response(
            {
                "id": f"msg_{secrets.token_hex(12)}",
                "type": "message",
                "role": "assistant",
                "model": self.model_id,
                "content": [{"type": "text", "text": answer.text}],
                "stop_reason": answer.stop_reason,
                "usage": {
                    "input_tokens": answer.input_tokens,
                    "output_tokens": answer.output_tokens,
                },
            }
        )
