"""Shared by all scenarios: a mock provider, and modeltap's commands as subprocesses."""

import asyncio
import json
import os
import re
import sys
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from e2e.components import fetch_text, find_free_port
from e2e.soak.calls import Call
from e2e.soak.endpoints import Client, Provider
from e2e.soak.sockets import WebSocketEndpoints
from e2e.soak.wire import Message, Peer, Server

FLEET_SECRETS = {
    "MODELTAP_KEY": "the-key-of-the-soak",
    "MODELTAP_HUB_TOKEN": "the-token-of-the-soak",
}


async def wait_until(
    description: str, probe: Callable[[], Awaitable], timeout_seconds: float = 60
) -> None:
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if await probe():
                return
        await asyncio.sleep(0.1)
    raise SystemExit(f"FAIL: timed out after {timeout_seconds:.0f} s waiting for {description}")


class ModeltapProcess:
    """A subprocess that can be restarted with the same ports and state directory."""

    def __init__(self, arguments: list[object], log: Path, env: dict[str, str]) -> None:
        self.port, self.admin_port = find_free_port(), find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.arguments, self.log, self.process = arguments, log, None
        self.on_output: Callable[[bytes], None] = lambda output: None
        self.on_spawn: Callable[[int], None] = lambda pid: None
        external_variable_pattern = re.compile(
            r"MODELTAP_|OTEL_|XDG_|.*(_PROXY|_BASE_URL|_API_BASE|_ENDPOINT)$", re.I
        )
        self._env = {
            name: v for name, v in os.environ.items() if not external_variable_pattern.match(name)
        } | env

    async def spawn_process(self) -> None:
        self.process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "modeltap", *map(str, self.arguments)),
            stdout=asyncio.subprocess.PIPE,  # a file would be subject to the process's limits
            stderr=asyncio.subprocess.STDOUT,
            env=self._env,
            cwd=self._env["HOME"],
        )
        self.on_spawn(self.process.pid)
        self._logging = asyncio.create_task(self._copy_output_to_log(self.process.stdout))

    async def start(self) -> None:
        async def is_ready() -> str:
            if self.process.returncode is not None:
                raise SystemExit(f"FAIL: modeltap did not start: {self.log.read_text()[-300:]}")
            return await self.get("/readyz")

        await self.spawn_process()
        await wait_until(f"modeltap to start (see {self.log})", is_ready)

    async def stop(self) -> int:
        self.process.terminate()
        return await self.wait_for_exit()

    async def kill_process(self) -> None:
        if self.process:
            with suppress(ProcessLookupError):
                self.process.kill()
            await self.wait_for_exit()

    async def wait_for_exit(self) -> int:
        await self._logging
        return await self.process.wait()

    async def get(self, path: str) -> str:
        return await asyncio.to_thread(fetch_text, f"http://127.0.0.1:{self.admin_port}{path}")

    async def get_findings(self) -> list[dict]:
        return json.loads(await self.get("/api/findings"))

    async def get_metric_total(self, metric: str, **labels: str) -> int:
        expected_labels = [f'{label}="{value}"' for label, value in labels.items()]
        series = re.findall(rf"^{metric}(\{{.*\}})? (\S+)$", await self.get("/metrics"), re.M)
        return round(
            sum(
                float(n)
                for series_labels, n in series
                if all(w in series_labels for w in expected_labels)
            )
        )

    async def wait_for_metric(
        self, metric: str, minimum: int, timeout_seconds: float = 60, **labels: str
    ) -> None:
        async def has_reached() -> bool:
            return await self.get_metric_total(metric, **labels) >= minimum

        await wait_until(
            f"{metric} {labels or ''} to reach {minimum}", has_reached, timeout_seconds
        )

    def get_memory_megabytes(self, status_field: str = "VmRSS") -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{status_field}:\s*(\d+)", status)[1]) / 1024

    def get_cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def count_open_files(self) -> int:
        return len(list(Path(f"/proc/{self.process.pid}/fd").iterdir()))

    async def _copy_output_to_log(self, output: asyncio.StreamReader) -> None:
        with self.log.open("ab", buffering=0) as log:
            while data := await output.read(1 << 16):
                self.on_output(data)
                log.write(data)


class Collector(Server):
    """Accepts any OTLP export over HTTP and passes its body to `on_export`."""

    def __init__(self, on_export: Callable[[bytes], object]) -> None:
        async def handle_request(peer: Peer, request: Message) -> None:
            on_export(bytes(request.body))
            peer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")

        super().__init__(handle_request)
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url}


@dataclass
class Harness:
    stack: AsyncExitStack
    directory: Path
    random: Random
    calls: int
    provider: Provider = field(default_factory=Provider)
    sockets: WebSocketEndpoints = field(default_factory=WebSocketEndpoints)

    @property
    def home(self) -> Path:
        """The home, working and temporary directory of every process. It must stay empty."""
        return self.directory / "home"

    def create_process(
        self, name: str, *arguments: object, env: dict[str, str] | None = None
    ) -> ModeltapProcess:
        self.home.mkdir(exist_ok=True)
        home_variables = dict.fromkeys(["HOME", "TMPDIR"], str(self.home))
        command = ModeltapProcess(
            list(arguments), self.directory / f"{name}.log", home_variables | (env or {})
        )
        self.stack.push_async_callback(command.kill_process)
        return command

    def create_standalone_sidecar(
        self, name: str, *extra_arguments: object, subcommand: str = "serve", **env: str
    ) -> ModeltapProcess:
        upstreams = "--upstream", self.provider.url, "--upstream", self.sockets.upstream
        return self._create_server(name, [subcommand, *upstreams], extra_arguments, env)

    def create_hub(self, name: str = "hub", **env: str) -> ModeltapProcess:
        return self._create_server(name, ["hub", "--grpc-port", 0], (), FLEET_SECRETS | env)

    def create_hub_sidecar(
        self, hub_url: str, name: str = "sidecar", **env: str
    ) -> ModeltapProcess:
        return self.create_standalone_sidecar(name, "--hub", hub_url, **FLEET_SECRETS | env)

    def create_client(self, sidecar: ModeltapProcess) -> closing[Client]:
        return closing(Client(self.provider, sidecar.port))

    async def send_calls(self, sidecar: ModeltapProcess, calls: Iterable[Call]) -> None:
        with self.create_client(sidecar) as client:
            for call in calls:
                await client.send_verified(call)

    def _create_server(
        self, name: str, arguments: list, extra_arguments: tuple, env: dict[str, str]
    ) -> ModeltapProcess:
        server = self.create_process(
            name, *arguments, env={"MODELTAP_STATE_DIR": str(self.directory / name)} | env
        )
        server.arguments += [
            "--port",
            server.port,
            "--admin-port",
            server.admin_port,
            *extra_arguments,
        ]
        return server
