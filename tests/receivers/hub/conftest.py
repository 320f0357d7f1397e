from contextlib import AsyncExitStack

import pytest

from tests.support.hubs import run_hub_in_process


@pytest.fixture
async def start_hub(tmp_path, monkeypatch):
    for name, value in {
        "pipeline.reorder_buffer.BATCH_SECONDS": 0.005,
        "pipeline.reorder_buffer.HOLD_SECONDS": 0,
        "pipeline.reorder_buffer.RESTART_GRACE_SECONDS": 0,
        "receivers.hub.ingester.HOLD_SECONDS": 0,
        "receivers.hub.ingester.RELEASE_SECONDS": 0.005,
        "exporters.hub.exporter.SEND_SECONDS": 0.01,
        "util.otlp.batching.INITIAL_BACKOFF_SECONDS": 0.02,
        "util.otlp.batching.MAX_BACKOFF_SECONDS": 0.05,
        "exporters.hub.exporter.FLUSH_SECONDS": 0.5,
    }.items():
        monkeypatch.setattr(f"modeltap.{name}", value)
    async with AsyncExitStack() as stack:
        yield lambda **settings: stack.enter_async_context(
            run_hub_in_process(**{"state_dir": tmp_path / "hub"} | settings)
        )


@pytest.fixture
async def hub(start_hub):
    return await start_hub()
