"""Integration tests, from the official SDKs to findings."""

import anthropic
import openai
import pytest

from modeltap.config.phrases import Phrases
from modeltap.records.errors import InputError
from tests.dialects.bodies import (
    CHAT,
    MESSAGES,
    RESPONSES,
    build_chunk,
    build_documents,
    build_streams,
    encode_json,
    encode_sse,
)
from tests.support.calls import (
    EVENTS,
    JSON,
    build_chat_request,
    build_chat_response,
    build_stream_response,
    establish_baseline,
    swap_model,
)
from tests.support.wire import build_chunked_head, build_response, encode_chunks

HELLO = [{"role": "user", "content": "Hi"}]


async def call_with_sdk(sidecar, path, stream):
    """Return the documents that the SDK returns to its caller."""
    options = {"api_key": "none", "max_retries": 0}
    if path == MESSAGES:
        sdk = anthropic.AsyncAnthropic(base_url=str(sidecar.url), **options)
        reply = sdk.messages.create(model="alias", max_tokens=9, messages=HELLO, stream=stream)
    else:
        sdk = openai.AsyncOpenAI(base_url=str(sidecar.url / "v1"), **options)
        if path == CHAT:
            reply = sdk.chat.completions.create(model="alias", messages=HELLO, stream=stream)
        else:
            reply = sdk.responses.create(model="alias", input="Hi", stream=stream)
    async with sdk:
        parts = [part async for part in await reply] if stream else [await reply]
    return [part.to_dict(warnings=False) for part in parts]


def encode_named_event(event):
    name = event.get("type") if isinstance(event, dict) else None
    return (f"event: {name}\n".encode() if name else b"") + encode_sse(event)


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("path", [MESSAGES, CHAT, RESPONSES])
async def test_the_providers_own_sdks_work(sidecar, upstream, collector, path, stream):
    sent = build_streams("Hel", "lo")[path] if stream else [build_documents("Hello")[path]]
    response = build_response("200 OK", JSON, body=encode_json(sent[0]))
    upstream.answer = build_stream_response(*map(encode_named_event, sent)) if stream else response
    assert await call_with_sdk(sidecar, path, stream) == [
        part for part in sent if part != b"[DONE]"
    ]
    span = await collector.get_only_span()
    assert (span.proto.name, span["gen_ai.response.model"]) == ("chat alias", "m-1")
    assert (span["modeltap.shape.chars"], span.get("error.type")) == (5, None)


async def test_an_sdk_raises_when_a_stream_breaks(sidecar, upstream):
    upstream.answer = build_chunked_head(EVENTS) + encode_chunks(
        encode_sse(build_chunk("one"), build_chunk("two"))
    )
    async with openai.AsyncOpenAI(base_url=str(sidecar.url / "v1"), api_key="none") as sdk:
        events = await sdk.chat.completions.create(model="alias", messages=HELLO, stream=True)
        assert [(await anext(events)).choices[0].delta.content for _ in range(2)] == ["one", "two"]
        upstream.peers[0].reset()
        with pytest.raises(Exception, match=r"Connection error|incomplete chunked read"):
            await anext(events)


async def test_a_swap_is_reported_everywhere_and_survives_a_restart(
    start_sidecar, upstream, caplog
):
    sidecar = await start_sidecar(upstream.url)
    await establish_baseline(sidecar, upstream)
    finding = await swap_model(sidecar, upstream)
    assert (finding["cause"], finding["status"], finding["model"]) == ("provider", "open", "alias")
    assert finding["moved"] == [{"name": "response_model", "before": "m-1", "after": "m-2"}]
    assert (
        await sidecar.get_metric_total("modeltap_findings_total", kind="model_id", cause="provider")
        == 1
    )
    assert caplog.text.count(f"model_id finding {finding['id']} (provider)") == 1
    await sidecar.stop()

    sidecar = await start_sidecar(upstream.url)
    assert (await sidecar.wait_for_finding("model_id"))["id"] == finding["id"]
    assert await sidecar.get_metric_total("modeltap_finding_open", id=finding["id"]) == 1
    assert f"still open: model_id finding {finding['id']}" in caplog.text


async def test_a_swap_during_a_restart_is_found(start_sidecar, upstream):
    sidecar = await start_sidecar(upstream.url)
    await establish_baseline(sidecar, upstream)
    await sidecar.stop()
    assert (
        "from m-1 to m-2"
        in (await swap_model(await start_sidecar(upstream.url), upstream))["summary"]
    )


async def test_a_second_stored_prompt_is_not_a_swap(sidecar, upstream):
    """Such a request names no model: OpenAI's stored prompt determines it."""
    for stored, model in ("pmpt_a", "m-1"), ("pmpt_b", "m-2"):
        upstream.answer = build_response(
            body=encode_json(build_documents("Hello")[RESPONSES] | {"model": model})
        )
        await sidecar.repeat_request(
            build_chat_request(path=RESPONSES, model=None, prompt={"id": stored}), 30
        )
    await sidecar.wait_for_metric("modeltap_stream_calls_total", 60)
    assert "provider" not in [
        finding["cause"] for finding in await sidecar.get_findings("model_id")
    ]
    assert {stream["model"] for stream in await sidecar.get_streams()} == {"pmpt_a", "pmpt_b"}


async def test_a_replaced_fingerprint_is_reported(sidecar, upstream):
    for fingerprint in "fp_old", "fp_new":
        upstream.answer = build_chat_response(system_fingerprint=fingerprint)
        await sidecar.repeat_request(build_chat_request(), 100)
    assert "from fp_old to fp_new" in (await sidecar.wait_for_finding("fingerprint"))["summary"]


async def test_stream_with_error_event_is_excluded_from_shape_detection(sidecar, upstream):
    await establish_baseline(sidecar, upstream)
    upstream.answer = build_stream_response(
        events := encode_sse(build_chunk("Hel"), {"error": {"message": "overloaded"}})
    )
    assert (await sidecar.send_request(build_chat_request(stream=True))).body == events
    assert await sidecar.wait_for_metric("modeltap_stream_left_out_total", reason="error") == 1


async def test_a_users_own_phrases_are_counted(start_sidecar, upstream, collector):
    upstream.answer = build_chat_response("On balance, yes. Perhaps.")
    sidecar = await start_sidecar(upstream.url, phrases=Phrases(hedges=("on balance",)))
    await sidecar.send_request(build_chat_request())
    assert (await collector.get_only_span())["modeltap.shape.hedges"] == 2


async def test_streams_are_named_by_resource_and_route(start_sidecar, upstream, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "shop")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment.name=prod")
    upstream.answer = build_chat_response()
    sidecar = await start_sidecar(upstream.url)
    await sidecar.repeat_request(build_chat_request("x-modeltap-route: faq"), 5)
    labels = {
        "environment": "prod",
        "service": "shop",
        "upstream": upstream.address,
        "route": "faq",
    }
    assert await sidecar.wait_for_metric("modeltap_stream_state", state="learning", **labels) == 1
    assert labels.items() <= (await sidecar.get_streams())[0].items()


async def test_sidecar_cannot_be_its_own_upstream(start_sidecar, upstream):
    first = await start_sidecar(upstream.url)
    await first.stop()
    with pytest.raises(InputError, match="own address"):
        await start_sidecar(str(first.url), port=first.url.port)


async def test_invalid_host_name_raises_input_error(start_sidecar, upstream):
    with pytest.raises(InputError, match="cannot listen on"):
        await start_sidecar(upstream.url, host="é..test")
