import asyncio
import json
import ssl
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from e2e.components import (
    INTERCEPT_MODELTAP,
    check_condition,
    create_output_directory,
    install_debian_program,
)
from e2e.intercept.harness import MARKER, Harness, build_connect_request, open_tunnel
from modeltap.receivers.proxy.intercept.authority import KEY_FILE, CertificateAuthority
from tests.dialects.samples import CONTENT_TYPES, build_samples, encode_named_sse
from tests.support import aws, calls
from tests.support.servers import ScriptedServer
from tests.support.sidecars import ServiceClient
from tests.support.wire import (
    LAST_CHUNK,
    TIMEOUT_SECONDS,
    build_chunked_head,
    build_head,
    build_request,
    build_response,
    encode_chunks,
    wait_until,
)

DELTAS = tuple(f"{MARKER}-{index} " for index in range(3))
SAMPLES = build_samples(DELTAS)
SDKS = {"openai": "openai-chat", "anthropic": "anthropic", "bedrock": "converse"}
REQUEST = calls.build_chat_request(f"Authorization: Bearer {MARKER}", question=MARKER)
BULK_BYTES = 256 << 20


async def check_official_sdks(harness: Harness) -> None:
    app = [sys.executable, "-m", "e2e.intercept.app", harness.llm.url, harness.other.url, MARKER]
    argv, sidecar = harness.build_command(
        "run", "--", "sh", "-c", '"$@" && read _; exit 7', "sh", *app
    )
    with (harness.directory / "run.log").open("wb") as log:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        process = await asyncio.create_subprocess_exec(
            *argv, env=harness.env | aws.ENVIRONMENT, **pipes
        )

    async def read_output_line() -> list[str]:
        return json.loads(await asyncio.wait_for(process.stdout.readline(), TIMEOUT_SECONDS))

    try:
        for sdk, name in SDKS.items():
            sample, server = SAMPLES[name], await harness.llm.accept()
            requests = [await server.read_message()]
            server.send(build_response("200 OK", calls.JSON, body=sample.build_response(False)[2]))
            check_condition(
                await read_output_line() == [sdk, "".join(DELTAS)], f"{sdk}'s SDK gets its answer"
            )

            requests.append(await server.read_message())
            server.send(build_chunked_head(f"Content-Type: {CONTENT_TYPES[sample.framing]}"))
            arrived = []
            for chunk in map(
                encode_named_sse if sdk == "anthropic" else sample.framing, sample.events
            ):
                server.send(encode_chunks(chunk))
                if MARKER.encode() in chunk:
                    arrived.append((await read_output_line())[1])
            server.send(LAST_CHUNK)
            server.close()
            check_condition(tuple(arrived) == DELTAS, "  and each chunk before the next is sent")
        for call in requests:
            signed = *call.line.split()[:2], call.headers
            check_condition(
                not aws.get_signature_error(*signed, call.body), f"  SigV4 is valid for {signed[1]}"
            )
        check_condition(
            aws.get_signature_error(*signed, call.body + b" "), "  and invalid if the body changes"
        )
        check_condition(
            await read_output_line() == ["other", MARKER],
            "a host under a private CA is still reached",
        )

        spans = await harness.collector.wait_for(6)
        providers = [span["gen_ai.provider.name"] for span in spans]
        check_condition(
            providers[::2] == ["openai", "anthropic", "aws.bedrock"], "each call has a span"
        )
        lengths = {span["modeltap.shape.chars"] for span in spans}
        check_condition(lengths == {len("".join(DELTAS))}, "  with the length of its answer")
        check_condition(
            await sidecar.wait_for_metric("modeltap_requests_total", 6) == 6, "and is counted once"
        )
        (harness.directory / "metrics.txt").write_text(await harness.fetch_metrics(sidecar))
        (harness.directory / "streams.json").write_text(json.dumps(await sidecar.get_streams()))
        process.stdin.close()
        check_condition(
            await asyncio.wait_for(process.wait(), TIMEOUT_SECONDS) == 7,
            "`run` exits with its command's status",
        )
    finally:
        with suppress(ProcessLookupError):
            process.terminate()


async def check_other_hosts(harness: Harness, sidecar: ServiceClient) -> None:
    client = await open_tunnel(sidecar, harness.other.address, ca_file=harness.roots)
    client.send(REQUEST)
    await client.read_message()
    check_condition(
        harness.other.requests[-1].head in REQUEST,
        "another host is tunnelled with its own certificate",
    )

    plain = await harness.enter_async_context(ScriptedServer())
    client = await sidecar.connect(build_connect_request(plain.address))
    await client.read_head()
    (await plain.accept()).send(b"220 hello\r\n")
    check_condition(
        await client.read(11) == b"220 hello\r\n", "  the server can send first, in any protocol"
    )

    client = await sidecar.connect(build_connect_request(plain.address))
    await client.read_head()
    server = await plain.accept()
    for peer in client, server:
        peer.send(bytes(BULK_BYTES // 8))
    check_condition(
        await client.read(BULK_BYTES // 8) and await server.read(BULK_BYTES // 8),
        "  both peers can write before reading",
    )

    plain.answer = calls.build_chat_response(MARKER)
    reply = await sidecar.send_request(
        calls.build_chat_request(path=f"{plain.url}/v1/chat/completions", question=MARKER)
    )
    check_condition(MARKER.encode() in reply.body, "  plain HTTP is forwarded")

    client = await open_tunnel(sidecar, harness.llm.address, ca_file=harness.ca)
    client.send(REQUEST)
    await client.read_message()
    check_condition(
        await sidecar.wait_for_metric("modeltap_requests_total") == 1,
        "only the LLM host's call is counted",
    )


async def check_failures(
    harness: Harness, sidecar: ServiceClient, mismatched_server: ScriptedServer
) -> None:
    client = await open_tunnel(sidecar, f"localhost:{mismatched_server.port}", ca_file=harness.ca)
    client.send(REQUEST)
    refused = (await client.read_message()).status == 502 and not mismatched_server.requests
    check_condition(refused, "an upstream with a mismatched certificate receives no request")

    with suppress(ssl.SSLCertVerificationError):
        await open_tunnel(sidecar, harness.llm.address, ca_file=harness.roots)
    warned = await wait_until(
        lambda: "trust the CA" in (harness.directory / "serve.log").read_text()
    )
    check_condition(warned, "a client that does not trust the CA is reported")

    client = await open_tunnel(sidecar, harness.llm.address, ca_file=harness.ca)
    client.send(f"POST /{MARKER} {MARKER}\r\n{MARKER}\r\n\r\n".encode())
    check_condition((await client.read_message()).status == 400, "a malformed call gets 400")
    reply = await sidecar.send_request(f"{MARKER} {MARKER}\r\n{MARKER}\r\n\r\n".encode())
    check_condition(reply.status == 400, "  as does a malformed request to the proxy")
    reply = await sidecar.send_request(
        build_head("GET /v1/models HTTP/1.1", f"Host: {sidecar.url.authority}")
    )
    check_condition(
        b"cannot be a base URL" in reply.body,
        "using the proxy as a base URL gives a specific error",
    )


async def open_stream(harness: Harness, sidecar: ServiceClient) -> tuple:
    client = await open_tunnel(sidecar, harness.llm.address, ca_file=harness.ca)
    client.send(REQUEST)
    server = await harness.llm.accept()
    await server.read_message()
    server.send(build_chunked_head(calls.EVENTS))
    await client.read_head()
    return client, server


async def check_streams(harness: Harness, sidecar: ServiceClient) -> None:
    client, server = await open_stream(harness, sidecar)
    client.reset()
    check_condition(
        await server.is_disconnected(), "a client disconnect closes the upstream connection"
    )

    client, server = await open_stream(harness, sidecar)
    server.reset()
    check_condition(await client.is_disconnected(), "an upstream reset aborts the client's stream")

    client = await open_tunnel(sidecar, harness.llm.address, ca_file=harness.ca)
    upgrade = "Connection: Upgrade", "Upgrade: websocket"
    client.send(build_request("GET /v1/realtime", *upgrade))
    server = await harness.llm.accept()
    await server.read_head()
    server.send(build_head("HTTP/1.1 101 Switching Protocols", *upgrade))
    await client.read_head()
    server.send(frame := b"\x81\x02hi")
    check_condition(await client.read(4) == frame, "a WebSocket is relayed")
    client.reset()

    client, server = await open_stream(harness, sidecar)
    chunk, sent = encode_chunks(bytes(1 << 20)), 0
    with suppress(TimeoutError):
        while sent < BULK_BYTES:
            server.send(chunk)
            sent += 1 << 20
            await asyncio.wait_for(server.writer.drain(), 1)
    check_condition(sent < BULK_BYTES / 4, f"backpressure stops the upstream at {sent >> 20} MB")

    sidecar.process.terminate()
    server.send(LAST_CHUNK)
    body = b""
    while not body.endswith(LAST_CHUNK) and (data := await client.reader.read(1 << 20)):
        body = body[-8:] + data
        sent -= data.count(0)
        await asyncio.sleep(0.002)
    check_condition(
        not sent and body.endswith(LAST_CHUNK), "  and gets every byte, even after SIGTERM"
    )


async def check_non_loopback_listener(harness: Harness) -> None:
    async with harness.run_sidecar("--host", "0.0.0.0") as sidecar:
        before = len(harness.other.peers)
        for proxy_request in (
            build_connect_request(harness.other.address),
            build_request(f"GET {harness.other.url}/"),
        ):
            reply = await sidecar.send_request(proxy_request)
            refused = reply.status in {403, 502} and b"not on loopback" in reply.body
            check_condition(
                refused,
                f"off loopback, {proxy_request.split()[0].decode()} to another host is refused",
            )
        check_condition(len(harness.other.peers) == before, "  and no connection to it is opened")
        client = await open_tunnel(sidecar, harness.llm.address, ca_file=harness.ca)
        client.send(REQUEST)
        check_condition(
            (await client.read_message()).status == 200, "  while the LLM host is relayed"
        )


async def check_outbound_proxy(harness: Harness) -> None:
    proxy = await harness.enter_async_context(ScriptedServer())
    async with harness.run_sidecar(HTTPS_PROXY=f"http://user:{MARKER}@{proxy.address}") as sidecar:
        await sidecar.connect(build_connect_request(harness.other.address))
        (await open_tunnel(sidecar, harness.llm.address, ca_file=harness.ca)).send(REQUEST)
        requests = [await (await proxy.accept()).read_head() for _ in range(2)]
        targets = {a.line.split()[1] for a in requests if "proxy-authorization" in a.headers}
        check_condition(
            targets == {harness.other.address, harness.llm.address},
            "tunnelled and intercepted calls use the outbound proxy",
        )


async def check_name_constraints(harness: Harness) -> None:
    """Check that clients reject a certificate that the CA's key signed for another host."""
    check_condition(
        (harness.state / KEY_FILE).stat().st_mode & 0o777 == 0o600, "the CA's key has mode 0600"
    )
    authority, pem = (
        CertificateAuthority(harness.state, ["shop.test"]),
        harness.directory / "leaf.pem",
    )
    key = authority.leaf_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    for name, is_allowed in {"localhost": True, "shop.test": False, "127.0.0.1": False}.items():
        pem.write_bytes(key + authority.issue_certificate(name).public_bytes(Encoding.PEM))
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(pem)
        async with ScriptedServer(context) as server:
            server.answer = build_response()
            curl = [
                install_debian_program("curl", "curl"),
                "-sS",
                "--cacert",
                harness.ca,
                f"https://{name}",
            ]
            curl += ["--connect-to", f"::{server.address}"]
            result = await asyncio.to_thread(
                subprocess.run, curl, capture_output=True, env=harness.env
            )
        is_expected = (
            result.returncode == 0 if is_allowed else b"subtree violation" in result.stderr
        )
        check_condition(
            is_expected,
            f"  curl {'accepts' if is_allowed else 'rejects'} its certificate for {name}",
        )


def check_no_leaks(harness: Harness) -> None:
    files = [path for path in harness.directory.rglob("*") if path.is_file()]
    outputs = {path.name: path.read_bytes() for path in files}
    outputs["spans"] = b"".join(export.body for export in harness.collector.requests)
    check_condition(
        all(map(outputs.get, ["spans", "modeltap.db", "run.log"])), "there are outputs to search"
    )
    leaks = [name for name, content in outputs.items() if MARKER.encode() in content]
    check_condition(
        not leaks, f"no marker is in the spans or any of {len(files)} files {leaks or ''}"
    )
    check_condition(
        b"Traceback" not in outputs["serve.log"] + outputs["run.log"], "and no traceback"
    )
    check_condition(not [*Path(harness.env["TMPDIR"]).iterdir()], "`run` leaves no temporary file")


async def main(modeltap: Path) -> None:
    async with Harness(modeltap, create_output_directory("e2e-intercept")) as harness:
        await check_official_sdks(harness)
        harness.llm.answer = calls.build_chat_response(MARKER)
        await check_non_loopback_listener(harness)
        await check_outbound_proxy(harness)
        mismatched_server = await harness.start_tls_server("elsewhere.test")
        mismatched_server.answer = harness.llm.answer
        async with harness.run_sidecar(
            "--intercept-host", f"localhost:{mismatched_server.port}"
        ) as sidecar:
            await check_other_hosts(harness, sidecar)
            await check_failures(harness, sidecar, mismatched_server)
        harness.llm.answer = None
        async with harness.run_sidecar() as sidecar:
            await check_streams(harness, sidecar)
        await check_name_constraints(harness)
        check_no_leaks(harness)


if __name__ == "__main__":
    asyncio.run(main(INTERCEPT_MODELTAP))
