"""The servers around an intercepting modeltap. All of them listen on loopback."""

import asyncio
import os
import re
import ssl
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import trustme

from e2e.components import fetch_text, find_free_port, run_process
from tests.support.servers import Collector, ScriptedServer
from tests.support.sidecars import ServiceClient
from tests.support.wire import Peer, build_head, build_response

MARKER = "planted-7f3a9c"  # in every prompt, answer and key
EXTERNAL_VARIABLE_PATTERN = re.compile(
    r"^(MODELTAP|OTEL|ANTHROPIC|OPENAI|AZURE|GOOGLE|AWS)_|_proxy$", re.IGNORECASE
)


class Harness(AsyncExitStack):
    """`llm` is intercepted, as localhost:PORT, and `other` is not."""

    def __init__(self, modeltap: Path, directory: Path) -> None:
        super().__init__()
        self.modeltap, self.directory, self.authority = modeltap, directory, trustme.CA()
        self.state, self.roots = directory / "state", directory / "private-roots.pem"
        self.authority.cert_pem.write_to_path(self.roots)
        self.ca = self.state / "trust/ca.pem"

    async def __aenter__(self) -> Harness:
        self.llm = await self.start_tls_server("localhost")
        self.llm.address = f"localhost:{self.llm.port}"
        self.llm.url = f"https://{self.llm.address}"
        self.other = await self.start_tls_server("127.0.0.1")
        self.other.answer = build_response(body=MARKER.encode())
        self.collector = await self.enter_async_context(Collector())
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not EXTERNAL_VARIABLE_PATTERN.search(name)
        }
        self.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = self.collector.url
        self.env["OTEL_BSP_SCHEDULE_DELAY"] = "10"
        for name in "HOME", "TMPDIR":  # so that the leak check covers every file written
            (self.directory / name).mkdir()
            self.env[name] = str(self.directory / name)
        self.env["SSL_CERT_FILE"] = str(self.roots)
        return self

    async def start_tls_server(self, name: str) -> ScriptedServer:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.authority.issue_cert(name).configure_cert(context)
        return await self.enter_async_context(ScriptedServer(context))

    def build_command(self, subcommand: str, *flags: object) -> tuple[list[str], ServiceClient]:
        port, admin_port = find_free_port(), find_free_port()
        argv = [self.modeltap, subcommand, "--intercept", "--intercept-host", self.llm.address]
        argv += ["--state-dir", self.state, "--port", port, "--admin-port", admin_port, *flags]
        return [*map(str, argv)], ServiceClient(
            *(f"http://127.0.0.1:{p}" for p in (port, admin_port))
        )

    @asynccontextmanager
    async def run_sidecar(self, *flags: object, **env: str) -> AsyncGenerator[ServiceClient]:
        argv, sidecar = self.build_command("serve", *flags)
        ready = str(sidecar.admin_url / "readyz")
        process = run_process(argv, self.directory / "serve.log", ready, self.env | env)
        sidecar.process = await asyncio.to_thread(process.__enter__)
        try:
            yield sidecar
        finally:
            sidecar.abort_connections()
            await asyncio.to_thread(process.__exit__, None, None, None)

    async def fetch_metrics(self, sidecar: ServiceClient) -> str:
        return await asyncio.to_thread(fetch_text, str(sidecar.admin_url / "metrics"))


async def open_tunnel(sidecar: ServiceClient, address: str, ca_file: Path) -> Peer:
    """Open a TLS connection to `address` through the proxy, trusting only `ca_file`."""
    peer = await sidecar.connect(build_connect_request(address))
    assert (await peer.read_head()).status == 200
    context = ssl.create_default_context(cafile=ca_file)
    await peer.writer.start_tls(context, server_hostname=address.rpartition(":")[0])
    return peer


def build_connect_request(address: str) -> bytes:
    return build_head(f"CONNECT {address} HTTP/1.1", f"Host: {address}")
