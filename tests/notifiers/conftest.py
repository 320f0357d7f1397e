import pytest
import requests
from yarl import URL

from modeltap.notifiers.destinations import pagerduty
from tests.support.servers import ScriptedServer
from tests.support.wire import build_response


@pytest.fixture(autouse=True)
async def receiver(monkeypatch):
    """A loopback server that receives every HTTP request of Apprise and the PagerDuty notifier.

    The original host becomes the first segment of the path.
    """
    async with ScriptedServer() as server:
        server.answer = build_response(body=b"ok")
        send = requests.adapters.HTTPAdapter.send

        def redirect_url(url):
            return f"{server.url}/{url.host}{url.raw_path_qs}"

        def send_to_loopback(adapter, request, **options):
            if (url := URL(request.url)).host != "127.0.0.1":  # the span exporter uses it too
                request.url = redirect_url(url)
            return send(adapter, request, **options)

        monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", send_to_loopback)
        endpoints = {region: URL(redirect_url(url)) for region, url in pagerduty.ENDPOINTS.items()}
        monkeypatch.setattr(pagerduty, "ENDPOINTS", endpoints)
        yield server
