import gc
import os
import re
from contextlib import AsyncExitStack

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the CLI sets it

import pytest
import uvloop

pytest.register_assert_rewrite("tests.support")

from tests.support.servers import Collector, ScriptedServer  # noqa: E402
from tests.support.sidecars import Command, run_sidecar_in_process  # noqa: E402

# These variables could direct a test to an external host.
EXTERNAL_VARIABLE_PATTERN = re.compile(
    r"^(MODELTAP|OTEL|ANTHROPIC|OPENAI|AZURE|GOOGLE)_|_proxy$", re.IGNORECASE
)


def pytest_asyncio_loop_factories(config, item):
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in filter(EXTERNAL_VARIABLE_PATTERN.search, list(os.environ)):
        monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def fail_on_event_loop_error(caplog):
    """The event loop only logs unclosed connections and unhandled exceptions."""
    yield
    assert [
        r.getMessage()
        for r in caplog.get_records("call")
        if r.name == "asyncio" and r.levelname == "ERROR"
    ] == []


@pytest.fixture
def state_dir(tmp_path, monkeypatch):
    """A temporary default state directory."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return tmp_path / "modeltap"


@pytest.fixture
async def upstream():
    async with ScriptedServer() as server:
        yield server


@pytest.fixture
async def collector(monkeypatch):
    """Receives the spans of sidecars that start after it."""
    async with Collector() as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.url)
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
        yield server


@pytest.fixture
async def start_sidecar(state_dir, collector, monkeypatch):
    monkeypatch.setattr("modeltap.pipeline.analysis.BATCH_SECONDS", 0.005)
    async with AsyncExitStack() as stack:
        yield lambda *urls, **settings: stack.enter_async_context(
            run_sidecar_in_process(*urls, **settings)
        )


@pytest.fixture
async def sidecar(upstream, start_sidecar):
    return await start_sidecar(upstream.url)


@pytest.fixture
async def modeltap(state_dir, tmp_path):
    """Starts CLI processes, and kills those still running at teardown."""
    started = []

    async def start_command(*arguments, **options):
        command = Command(tmp_path / f"command-{len(started)}")
        await command.start(*arguments, **options)
        started.append(command.process)
        return command

    yield start_command
    for process in started:
        if process.returncode is None:
            process.kill()
            await process.wait()


def pytest_collection_finish():
    """Or each full collection traverses every imported SDK and every collected test."""
    gc.freeze()
    gc.set_threshold(20_000)
