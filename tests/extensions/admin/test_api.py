"""The admin API and its access control."""

import pytest

from tests.support.calls import build_chat_request, establish_baseline, swap_model

TOKEN = "a-token-of-some-length"


@pytest.fixture
def start_with_finding(start_sidecar, upstream):
    async def start(**settings):
        sidecar = await start_sidecar(upstream.url, **settings)
        await establish_baseline(sidecar, upstream)
        return sidecar, f"POST /api/findings/{(await swap_model(sidecar, upstream))['id']}/accept"

    return start


@pytest.mark.parametrize("path", ["/", "/healthz", "/readyz", "/metrics", "/api/findings"])
async def test_routes_return_200_after_startup(sidecar, path):
    assert (await sidecar.request_admin(f"GET {path}")).status == 200


async def test_metrics_negotiate_openmetrics(sidecar):
    reply = await sidecar.request_admin(
        "GET /metrics", "Accept: application/openmetrics-text;version=1.0.0"
    )
    assert reply.body.endswith(b"# EOF\n")


async def test_accepting_makes_the_new_model_the_baseline(
    start_with_finding, start_sidecar, upstream
):
    sidecar, accept = await start_with_finding()
    for _ in range(2):
        assert (await sidecar.request_admin(accept)).json()["status"] == "accepted"
    await sidecar.stop()
    sidecar = await start_sidecar(upstream.url)
    await sidecar.repeat_request(build_chat_request(), 10)
    await sidecar.wait_for_metric("modeltap_stream_calls_total", 45)
    assert (await sidecar.wait_for_finding("model_id"))["status"] == "accepted"
    assert await sidecar.get_metric_total("modeltap_finding_open", kind="model_id") == 0


async def test_only_an_open_finding_can_be_accepted(start_with_finding, upstream):
    sidecar, accept = await start_with_finding()
    assert (await sidecar.request_admin("POST /api/findings/unknown/accept")).status == 404
    assert (await sidecar.request_admin(accept.replace("POST", "GET"))).status == 405
    await establish_baseline(sidecar, upstream)
    await sidecar.wait_for_metric("modeltap_stream_calls_total", 60)
    assert (await sidecar.request_admin(accept)).status == 409


async def test_configured_token_is_required_on_loopback(start_with_finding):
    sidecar, accept = await start_with_finding(admin_token=TOKEN)
    for header in "Accept: */*", "Authorization: Bearer wrong", "Authorization: Bearer \xff":
        assert (await sidecar.request_admin(accept, header)).status == 403
    assert (await sidecar.wait_for_finding("model_id"))["status"] == "open"
    assert (await sidecar.request_admin(accept, f"Authorization: Bearer {TOKEN}")).status == 200


async def test_accept_requires_token_off_loopback(start_with_finding, monkeypatch):
    monkeypatch.setattr(
        "modeltap.extensions.admin.component.is_loopback_listener", lambda port: False
    )  # tests bind to loopback only
    sidecar, accept = await start_with_finding()
    reply = await sidecar.request_admin(accept)
    assert reply.status == 403
    assert "admin_token" in reply.json()["error"]


async def test_cross_origin_accept_is_rejected(start_with_finding):
    sidecar, accept = await start_with_finding()
    rebound = f"other.test:{sidecar.admin_url.port}"
    for origin, host in [
        ("https://other.test", None),
        ("null", None),
        (str(sidecar.url), None),
        (f"http://{rebound}", rebound),
    ]:
        assert (await sidecar.request_admin(accept, f"Origin: {origin}", host=host)).status == 403
    assert (await sidecar.request_admin(accept, f"Origin: {sidecar.admin_url}")).status == 200


@pytest.mark.parametrize("path", ["/", "/api/findings", "/api/streams", "/metrics"])
async def test_public_host_header_is_rejected_on_loopback(sidecar, path):
    for host in "other.test", "localhost.other.test", "127.0.0.1.other.test", "notlocalhost", "a:b":
        assert (await sidecar.request_admin(f"GET {path}", host=host)).status in {400, 403}
    for host in "localhost:1", "127.0.0.1", "[::1]:9464", "host.docker.internal:9464":
        assert (await sidecar.request_admin(f"GET {path}", host=host)).status == 200
    assert (await sidecar.request_admin("GET /healthz", host="other.test")).status == 200
