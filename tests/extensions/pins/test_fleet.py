"""A hub's pins reach its sidecars."""

import asyncio
import json

import aiohttp
import pytest
from click.testing import CliRunner

from modeltap.cli import modeltap
from tests.support.calls import JSON, build_chat_request, build_chat_response
from tests.support.hubs import KEY, TOKEN, run_hub_in_process
from tests.support.servers import reserve_closed_port
from tests.support.wire import build_response, wait_until

ADMIN_TOKEN = "a-token-for-changes"


@pytest.fixture(autouse=True)
def fast_polling(monkeypatch):
    monkeypatch.setattr("modeltap.extensions.pins.fleet.POLL_SECONDS", 0.02)
    monkeypatch.setenv("MODELTAP_ADMIN_TOKEN", ADMIN_TOKEN)


@pytest.fixture
def hub_pins_path(tmp_path):
    return tmp_path / "hub-pins.yaml"


@pytest.fixture
def run_hub(tmp_path, hub_pins_path):
    tokens = {"hub_token": TOKEN, "admin_token": ADMIN_TOKEN}
    return lambda: run_hub_in_process(state_dir=tmp_path / "hub", pins_file=hub_pins_path, **tokens)


@pytest.fixture
def start_poller(start_sidecar, upstream):
    upstream.answer = build_chat_response()

    async def start(hub, **settings):
        urls = {"hub": str(hub.url), "pins_url": str(hub.url / "v1/pins")}
        return await start_sidecar(upstream.url, key=KEY, hub_token=TOKEN, **urls, **settings)

    return start


async def run_pin_command(hub, *arguments):
    arguments = ["pin", *arguments, "--url", str(hub.admin_url)]
    return await asyncio.to_thread(CliRunner().invoke, modeltap, arguments, standalone_mode=False)


async def get_relayed_model(sidecar, upstream, alias="alias"):
    await sidecar.send_request(build_chat_request(model=alias))
    return json.loads(upstream.requests[-1].body)["model"]


async def wait_for_relayed_model(sidecar, upstream, alias, expected):
    async def is_expected():
        return await get_relayed_model(sidecar, upstream, alias) == expected

    await wait_until(is_expected)


async def test_pin_command_reaches_a_sidecar_through_its_hub(run_hub, start_poller, upstream):
    async with run_hub() as hub:
        assert "set pins_url" in str((await run_pin_command(hub, "org/alias", "m-1")).exception)
        sidecar = await start_poller(hub)
        result = await run_pin_command(hub, "org/alias", "m-1", "--retires", "2099-01-01")
        assert result.stdout.startswith("org/alias is pinned to m-1, which retires on 2099-01-01")
        await wait_for_relayed_model(sidecar, upstream, "org/alias", "m-1")
        assert (await run_pin_command(hub, "--remove", "org/alias")).stdout == "Nothing is pinned\n"
        await wait_for_relayed_model(sidecar, upstream, "org/alias", "org/alias")
        await sidecar.stop()


async def test_pins_apply_at_start_and_outlast_the_hub(
    run_hub, hub_pins_path, start_poller, upstream, tmp_path
):
    hub_pins_path.write_text("alias: m-1\nlocal: from-hub\nretired: from-hub")
    own_pins = "local: from-file\nretired: {snapshot: from-file, retires: 2020-01-01}"
    (own_path := tmp_path / "own.yaml").write_text(own_pins)
    async with run_hub() as hub:
        sidecar = await start_poller(hub, pins_file=own_path, analysis=False)
        assert await get_relayed_model(sidecar, upstream) == "m-1"
    await sidecar.wait_for_metric("modeltap_pins_url_down", 1)
    for alias, expected in ("alias", "m-1"), ("local", "from-file"), ("retired", "from-hub"):
        assert await get_relayed_model(sidecar, upstream, alias) == expected


async def test_hub_requires_its_token_and_a_valid_file(run_hub, hub_pins_path):
    hub_pins_path.write_text("alias: two words")
    async with run_hub() as hub:
        for token, expected_status in (ADMIN_TOKEN, 401), (TOKEN, 503):
            headers = {"Authorization": f"Bearer {token}"}
            async with aiohttp.request("GET", hub.url / "v1/pins", headers=headers) as response:
                assert response.status == expected_status


async def test_sidecar_starts_while_the_hub_is_down(start_sidecar, upstream):
    upstream.answer = build_chat_response()
    with reserve_closed_port() as closed_url:
        sidecar = await start_sidecar(upstream.url, pins_url=closed_url)
        assert await get_relayed_model(sidecar, upstream) == "alias"
        await sidecar.stop()


@pytest.mark.parametrize(
    "body", [b"<html>", b'{"version": 2, "pins": {}}', b" " * (2 << 20)], ids=len
)
async def test_invalid_response_keeps_the_pins(start_sidecar, upstream, body):
    document = b'{"version": 1, "pins": {"alias": {"snapshot": "m-1"}}}'
    upstream.answer = build_response("200 OK", JSON, body=document)
    sidecar = await start_sidecar(upstream.url, pins_url=str(upstream.url))
    upstream.answer = build_response("200 OK", JSON, body=body)
    await sidecar.wait_for_metric("modeltap_pins_url_down", 1)
    assert await sidecar.get_metric_total("modeltap_pin", snapshot="m-1") == 1
