"""The tutorials' example programs cause the notification that the manual shows."""

import asyncio
import runpy

from aiohttp.test_utils import TestServer as LoopbackServer

from examples.mock_provider import create_app
from tests.docs.manual import ROOT, find_fences
from tests.support.wire import wait_until


async def test_proxy_tutorial_sends_the_documented_notification(start_sidecar, monkeypatch, capsys):
    (fence,) = find_fences(ROOT / "docs/tutorials/proxy.md", "text")
    async with LoopbackServer(create_app()) as mock:
        port = str(mock.port)
        url = f"http://127.0.0.1:{port}"
        sidecar = await start_sidecar(url, notify=(f"{url}/webhook",))
        monkeypatch.setenv("OPENAI_BASE_URL", str(sidecar.url / "v1"))
        await asyncio.to_thread(runpy.run_path, str(ROOT / "examples/app.py"))
        output = await wait_until(lambda: capsys.readouterr().out)
    assert output.startswith(fence.content.replace("8000", port))
