"""Each provider's SDK calls a mock through the sidecar. All endpoints and keys are explicit."""

import asyncio
import json
import os
import ssl
from contextlib import closing, suppress

import pytest
import trustme

from tests.dialects.bodies import encode_json
from tests.dialects.samples import build_embedding_responses, build_samples, encode_named_sse
from tests.support.wire import build_response

KEY = "not-a-real-key"
CHAT = {"model": "alias", "messages": [{"role": "user", "content": "Hi"}]}
SAMPLES = build_samples()

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # raised by the SDKs


@pytest.fixture(autouse=True)
def isolated_credentials(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("AWS_", "CO_", "OLLAMA_", "GEMINI_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", KEY)


@pytest.fixture
async def tls_url(sidecar, tmp_path, monkeypatch):
    """boto3 sends a bearer key only over HTTPS, so this terminates TLS before the sidecar."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "ca.pem"))

    async def copy_stream(reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def forward_connection(reader, writer):
        sidecar_reader, sidecar_writer = await asyncio.open_connection(
            sidecar.url.host, sidecar.url.port
        )
        with suppress(asyncio.CancelledError):
            await asyncio.gather(
                copy_stream(reader, sidecar_writer), copy_stream(sidecar_reader, writer)
            )

    with closing(
        await asyncio.start_server(forward_connection, "127.0.0.1", 0, ssl=context)
    ) as server:
        yield f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"


def create_google_client(url, **options):
    from google import genai

    return genai.Client(
        api_key=KEY, http_options={"base_url": url, "api_version": "v1beta"}, **options
    )


def call_gemini(url, streamed, **options):
    with create_google_client(url, **options) as client:
        if streamed:
            chunks = client.models.generate_content_stream(model="alias", contents="Hi")
            return "".join(chunk.text or "" for chunk in chunks)
        return client.models.generate_content(model="alias", contents="Hi").text


def call_vertex(url, streamed):
    return call_gemini(url, streamed, vertexai=True)


def call_interactions(url, streamed, **options):
    with create_google_client(url, **options) as client:
        reply = client.interactions.create(model="alias", input="Hi", stream=streamed)
        if streamed:
            return "".join(event.delta.text for event in reply if event.event_type == "step.delta")
        return reply.output_text


def call_claude_on_vertex(url, streamed):
    from anthropic import AnthropicVertex

    with AnthropicVertex(region="r", project_id="p", access_token=KEY, base_url=url) as client:
        reply = client.messages.create(**CHAT, max_tokens=9, stream=streamed)
        if streamed:
            return "".join(e.delta.text for e in reply if e.type == "content_block_delta")
        return reply.content[0].text


def create_bedrock_client(url):
    import boto3

    session = boto3.Session(region_name="us-east-1")
    return closing(session.client("bedrock-runtime", endpoint_url=url))


def call_converse(url, streamed):
    with create_bedrock_client(url) as client:
        request = {"modelId": "alias", **SAMPLES["converse"].request}
        if streamed:
            deltas = [
                e.get("contentBlockDelta") for e in client.converse_stream(**request)["stream"]
            ]
            return "".join(delta["delta"]["text"] for delta in deltas if delta)
        return client.converse(**request)["output"]["message"]["content"][0]["text"]


def call_invoke(url, streamed):
    with create_bedrock_client(url) as client:
        request = {"modelId": "alias", "body": encode_json(SAMPLES["invoke-claude"].request)}
        if streamed:
            chunks = client.invoke_model_with_response_stream(**request)["body"]
            events = [json.loads(chunk["chunk"]["bytes"]) for chunk in chunks]
            return "".join(event.get("delta", {}).get("text", "") for event in events)
        return json.load(client.invoke_model(**request)["body"])["content"][0]["text"]


def create_ollama_client(url):
    from ollama import Client

    return Client(url)


def call_ollama_chat(url, streamed):
    reply = create_ollama_client(url).chat(**CHAT, stream=streamed)
    return "".join(part.message.content for part in (reply if streamed else [reply]))


def call_ollama_generate(url, streamed):
    reply = create_ollama_client(url).generate("alias", "Hi", stream=streamed)
    return "".join(part.response for part in (reply if streamed else [reply]))


def create_cohere_client(url, name="ClientV2"):
    import cohere

    return getattr(cohere, name)(KEY, base_url=url)


def call_cohere_v2(url, streamed):
    if streamed:
        events = create_cohere_client(url).chat_stream(**CHAT)
        return "".join(e.delta.message.content.text for e in events if e.type == "content-delta")
    return create_cohere_client(url).chat(**CHAT).message.content[0].text


def call_cohere_v1(url, streamed):
    client = create_cohere_client(url, "Client")
    if streamed:
        events = client.chat_stream(model="alias", message="Hi")
        return "".join(event.text for event in events if event.event_type == "text-generation")
    return client.chat(model="alias", message="Hi").text


def create_openai_client(url):
    from openai import OpenAI

    return OpenAI(api_key=KEY, base_url=f"{url}/v1")


def call_completions(url, streamed):
    with create_openai_client(url) as client:
        reply = client.completions.create(model="alias", prompt="Hi", stream=streamed)
        return "".join(part.choices[0].text for part in (reply if streamed else [reply]))


@pytest.mark.parametrize(
    ("call_model", "sample", "provider"),
    [
        (call_gemini, "gemini", "gcp.gemini"),
        (call_vertex, "gemini", "gcp.vertex_ai"),
        (call_interactions, "interactions", "gcp.gemini"),
        (call_claude_on_vertex, "anthropic", "anthropic"),
        (call_converse, "converse", "aws.bedrock"),
        (call_invoke, "invoke-claude", "aws.bedrock"),
        (call_ollama_chat, "ollama-chat", "ollama"),
        (call_ollama_generate, "ollama-generate", "ollama"),
        (call_cohere_v2, "cohere-2", "cohere"),
        (call_cohere_v1, "cohere-1", "cohere"),
        (call_completions, "completions", "openai"),
    ],
)
async def test_generation_is_relayed_and_traced(
    sidecar, tls_url, upstream, collector, call_model, sample, provider
):
    replies = [SAMPLES[sample].build_response(streamed) for streamed in (False, True)]

    def build_reply(_):
        _, content_type, body = replies.pop(0)
        if sample == "anthropic" and not replies:
            body = encode_named_sse(*SAMPLES[sample].events)
        return build_response("200 OK", f"Content-Type: {content_type}", body=body)

    upstream.answer = build_reply
    url = tls_url if provider == "aws.bedrock" else str(sidecar.url)
    for streamed in False, True:
        assert await asyncio.to_thread(call_model, url, streamed) == "Hello"
    for streamed, span in zip([False, True], await collector.wait_for(2), strict=True):
        assert (span["gen_ai.provider.name"], span["gen_ai.request.model"]) == (provider, "alias")
        assert span["modeltap.shape.chars"] == 5
        assert span.get("gen_ai.request.stream", False) == streamed
        assert ("gen_ai.response.time_to_first_chunk" in span) == streamed
    if provider == "aws.bedrock":
        assert f"Bearer {KEY}" in repr(upstream.requests)


def embed_gemini(url):
    with create_google_client(url) as client:
        return client.models.embed_content(model="embed", contents="Hi").embeddings[0].values


def embed_bedrock(url):
    with create_bedrock_client(url) as client:
        return json.load(client.invoke_model(modelId="embed", body="{}")["body"])["embedding"]


def embed_cohere(url):
    reply = create_cohere_client(url).embed(model="embed", texts=["Hi"], input_type="search_query")
    return reply.embeddings.float_[0]


def embed_ollama(url):
    return create_ollama_client(url).embed("embed", "Hi").embeddings[0]


def embed_openai(url):
    with create_openai_client(url) as client:
        return client.embeddings.create(model="embed", input="Hi").data[0].embedding


@pytest.mark.parametrize(
    "embed", [embed_gemini, embed_bedrock, embed_cohere, embed_ollama, embed_openai]
)
async def test_embedding_is_relayed_and_traced(sidecar, tls_url, upstream, collector, embed):
    upstream.answer = lambda request: build_response(
        "200 OK",
        "Content-Type: application/json",
        body=encode_json(build_embedding_responses()[request.line.split()[1]]),
    )
    url = tls_url if embed is embed_bedrock else str(sidecar.url)
    assert await asyncio.to_thread(embed, url) == [0.5, -0.25]
    span = await collector.get_only_span()
    assert (span.proto.name, span.get("modeltap.unread")) == ("embeddings embed", None)
    assert await sidecar.wait_for_metric("modeltap_requests_total", request_model="embed") == 1


def reply_with_documents(upstream, *documents):
    replies = iter(documents)
    upstream.answer = lambda _: build_response(
        "200 OK", "Content-Type: application/json", body=encode_json(next(replies))
    )


def poll_response(url):
    with create_openai_client(url) as client:
        job = client.responses.create(model="alias", input="Hi", background=True)
        return [client.responses.retrieve(job.id).status for _ in range(3)]


def poll_interaction(url):
    with create_google_client(url) as client:
        job = client.interactions.create(model="alias", input="Hi", background=True)
        return [client.interactions.get(job.id).status for _ in range(3)]


@pytest.mark.parametrize(
    ("poll_job", "sample"),
    [(poll_response, "openai-responses"), (poll_interaction, "interactions")],
)
async def test_background_answer_counts_once(sidecar, upstream, collector, poll_job, sample):
    pending, completed = {"id": "c1", "status": "in_progress"}, SAMPLES[sample].document
    reply_with_documents(upstream, pending, pending, completed, completed)
    statuses = await asyncio.to_thread(poll_job, str(sidecar.url))
    assert statuses == ["in_progress", "completed", "completed"]
    await sidecar.stop()
    queued, answered = await collector.wait_for(2)
    assert (queued["modeltap.unread"], answered["modeltap.shape.chars"]) == ("no_answer", 5)
    assert answered["gen_ai.request.model"] == "alias"


def continue_anthropic_thread(url):
    from anthropic import Anthropic

    thread = {"type": "continue", "previous_message_id": "c0"}
    with Anthropic(api_key=KEY, base_url=url) as client:
        client.beta.messages.create(**CHAT, max_tokens=9, thread=thread, fallbacks="default")


async def test_thread_fallback_and_backend_are_traced(sidecar, upstream, collector):
    usage = {"service_tier": "priority", "speed": "fast", "inference_geo": "us"}
    usage["iterations"] = [{"type": "fallback_message", "model": "m-2"}]
    reply_with_documents(
        upstream, SAMPLES["anthropic"].document | {"usage": usage, "provider": "h"}
    )
    await asyncio.to_thread(continue_anthropic_thread, str(sidecar.url))
    expected = {
        "gen_ai.request.previous_response.id": "c0",
        "gen_ai.response.model": "m-2",
        "gen_ai.response.service_tier": "priority",
        "modeltap.backend.host": "h",
        "modeltap.backend.speed": "fast",
        "modeltap.backend.region": "us",
        "modeltap.gateway.fell_back": True,
    }
    span = await collector.get_only_span()
    assert {name: span.get(name) for name in expected} == expected
