"""The tutorials' mock of OpenAI's Chat Completions API. It also prints webhooks.

The model ID in its answers changes after SWAP_AFTER_CALLS calls.
"""

from itertools import count
from uuid import uuid4

from aiohttp import web

SWAP_AFTER_CALLS = 40


def create_app() -> web.Application:
    call_indexes = count()

    async def handle_completion(request: web.Request) -> web.Response:
        await request.read()  # the relay cancels an upload that is answered before it ends
        is_swapped = next(call_indexes) >= SWAP_AFTER_CALLS
        message = {"role": "assistant", "content": "Your order is on its way."}
        return web.json_response(
            {
                "id": f"chatcmpl-{uuid4().hex}",
                "object": "chat.completion",
                "model": "helpdesk-2026-09-15" if is_swapped else "helpdesk-2026-03-01",
                "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            }
        )

    async def handle_webhook(request: web.Request) -> web.Response:
        event = await request.json()
        print(f"{event['event']}: {event['title']}", event["summary"], sep="\n", flush=True)
        return web.Response()

    app = web.Application()
    app.router.add_post("/v1/chat/completions", handle_completion)
    app.router.add_post("/webhook", handle_webhook)
    return app


if __name__ == "__main__":
    web.run_app(create_app(), host="127.0.0.1", port=8000)
