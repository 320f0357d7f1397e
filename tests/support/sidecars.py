"""Run a sidecar in this process or as a subprocess, and connect to its two ports."""

import asyncio
import re
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from modeltap.config.settings import Settings
from modeltap.service import run_sidecar
from tests.support.wire import TIMEOUT_SECONDS, Peer, build_head, wait_until

EPHEMERAL_PORT_FLAGS = "--port", "0", "--admin-port", "0"


class ServiceClient:
    def __init__(self, url, admin_url):
        self.url, self.admin_url = URL(url), URL(admin_url)
        self._peers = []

    async def connect(self, first_bytes=b"", *, to=None):
        url = to or self.url
        peer = Peer(*await asyncio.open_connection(url.host, url.port, limit=1 << 18))
        self._peers.append(peer)
        peer.send(first_bytes)
        return peer

    async def send_request(self, data, *, to=None):
        client = await self.connect(data, to=to)
        reply = await client.read_message()
        client.close()
        return reply

    async def repeat_request(self, data, times):
        client = await self.connect(data * times)
        for _ in range(times):
            assert (await client.read_message()).status == 200
        client.close()

    async def request_admin(self, line, *headers, host=None):
        host = f"Host: {host or self.admin_url.authority}"
        return await self.send_request(
            build_head(f"{line} HTTP/1.1", host, *headers), to=self.admin_url
        )

    async def send_json(self, method, path, **fields):
        """Send `fields` to the admin port. Return the status and the decoded body."""
        async with aiohttp.request(method, self.admin_url.with_path(path), json=fields) as response:
            return response.status, await response.json()

    async def get_samples(self, name):
        text = (await self.request_admin("GET /metrics")).body.decode()
        families = text_string_to_metric_families(text)
        return [sample for family in families for sample in family.samples if sample.name == name]

    async def get_metric_total(self, name, **labels):
        samples = await self.get_samples(name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    async def wait_for_metric(self, name, at_least=1, **labels):
        """Wait until the metric's total reaches `at_least`, and return it."""

        async def get_total_if_reached():
            total = await self.get_metric_total(name, **labels)
            return total if total >= at_least else None

        return await wait_until(get_total_if_reached)

    async def get_findings(self, kind):
        all_findings = (await self.request_admin("GET /api/findings")).json()
        return [finding for finding in all_findings if finding["kind"] == kind]

    async def wait_for_finding(self, kind):
        (only,) = await wait_until(lambda: self.get_findings(kind))
        return only

    async def get_streams(self):
        return (await self.request_admin("GET /api/streams")).json()

    def abort_connections(self):
        for peer in self._peers:
            peer.writer.transport.abort()


@asynccontextmanager
async def run_sidecar_in_process(*upstreams, **settings):
    assert upstreams, "without one, calls would go to the real providers"
    defaults = {"port": 0, "admin_port": 0, "drain_seconds": 0}
    resolved_settings = Settings(upstream=upstreams, **defaults | settings)
    async with AsyncExitStack() as stack:
        service = await stack.enter_async_context(
            run_sidecar(resolved_settings, resolved_settings.get_upstream_urls())
        )
        client = ServiceClient(service.url, service.admin_url)
        client.stop = stack.aclose
        try:
            yield client
        finally:
            client.abort_connections()


class Command:
    """`modeltap ARGUMENTS` as a process, with its output in files."""

    def __init__(self, output_directory):
        output_directory.mkdir()
        self._stdout, self._stderr = output_directory / "stdout", output_directory / "stderr"

    async def start(self, *arguments, open_files=None):
        command = [sys.executable, "-m", "modeltap", *map(str, arguments)]
        if open_files:
            command = ["sh", "-c", f'ulimit -Sn {open_files} && exec "$@"', "sh", *command]
        with self._stdout.open("w") as stdout, self._stderr.open("w") as stderr:
            self.process = await asyncio.create_subprocess_exec(
                *command, stdin=asyncio.subprocess.DEVNULL, stdout=stdout, stderr=stderr
            )

    @property
    def output(self):
        return self._stdout.read_text()

    @property
    def log(self):
        return self._stderr.read_text()

    @property
    def peak_megabytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024

    async def wait_for_client(self):
        await wait_until(lambda: "findings are at" in self.log or self.process.returncode)
        match = re.search(r"relaying (http://[\d.:]+).*are at (http://[\d.:]+)", self.log, re.S)
        assert match, self.log
        return ServiceClient(*match.groups())

    async def wait_for_exit_code(self):
        return await asyncio.wait_for(self.process.wait(), TIMEOUT_SECONDS)
