import asyncio
import json

import pytest
from click.testing import CliRunner

from modeltap.cli import modeltap as cli
from modeltap.cli.admin_client import AdminClient
from modeltap.config.settings import Settings
from modeltap.records.errors import InputError
from tests.support.calls import (
    JSON,
    build_chat_request,
    build_chat_response,
    establish_baseline,
    swap_model,
)
from tests.support.servers import reserve_closed_port
from tests.support.wire import build_response, wait_until

TOKEN = "a-token-of-some-length"


async def test_accept_command_requires_admin_token(modeltap, start_sidecar, upstream, monkeypatch):
    sidecar = await start_sidecar(upstream.url, admin_token=TOKEN)
    await establish_baseline(sidecar, upstream)
    finding = await swap_model(sidecar, upstream)

    refused = await modeltap("accept", finding["id"], "--url", sidecar.admin_url)
    assert await refused.wait_for_exit_code() == 2
    assert refused.log.startswith(f"modeltap: cannot accept {finding['id']}: this needs the admin")

    monkeypatch.setenv("MODELTAP_ADMIN_TOKEN", TOKEN)
    monkeypatch.setenv("MODELTAP_ADMIN_PORT", str(sidecar.admin_url.port))
    accepted = await modeltap("accept", finding["id"])
    assert await accepted.wait_for_exit_code() == 0
    assert "from m-1 to m-2" in accepted.output
    assert (await sidecar.wait_for_finding("model_id"))["status"] == "accepted"


async def test_incident_findings_are_listed_and_accepted_together(sidecar, upstream):
    async def run_command(*arguments):
        arguments = [*arguments, "--url", str(sidecar.admin_url)]
        return await asyncio.to_thread(CliRunner().invoke, cli, arguments, standalone_mode=False)

    for model, calls in ("m-1", 25), ("m-2", 5):
        upstream.answer = build_chat_response(model=model)
        for route in "abc":
            await sidecar.repeat_request(build_chat_request(f"x-modeltap-route: {route}"), calls)

    async def get_third_finding():
        return (await sidecar.get_findings("model_id"))[2:]

    incident = (await wait_until(get_third_finding))[0]["incident"]

    first = await run_command("accept", incident)
    assert f"modeltap accept --incident {incident}" in first.stderr
    listing = await run_command("findings")
    assert (listing.return_value, listing.stdout.count(f"incident {incident})")) == (1, 2)

    documents = json.loads((await run_command("findings", "--json")).stdout)
    assert documents == [f for f in await sidecar.get_findings("model_id") if not f["closed"]]

    assert (await run_command("accept", "--undo", "--incident", incident)).stdout.count(
        "Reopened"
    ) == 1
    assert "not accepted" in str((await run_command("accept", "--undo", incident)).exception)
    await run_command("accept", incident)

    rest = await run_command("accept", "--incident", incident)
    assert (rest.stdout.count("Accepted"), rest.stderr) == (2, "")
    listing = await run_command("findings")
    assert (listing.return_value, listing.stdout) == (0, "No finding is open.\n")
    assert "no open finding" in str((await run_command("accept", "--incident", incident)).exception)


@pytest.mark.parametrize("finding_id", ["unknown", "/a b?", ""])
async def test_unknown_finding_id_raises_input_error(sidecar, finding_id):
    with pytest.raises(InputError, match="cannot accept"):
        await asyncio.to_thread(
            AdminClient(str(sidecar.admin_url), Settings()).accept_finding, finding_id
        )


@pytest.mark.parametrize(
    "reply",
    [
        build_response(body=b"<html>"),
        build_response("404 Not Found", JSON, body=b"[]"),
        b"220 mail\r\n",
    ],
)
async def test_non_modeltap_server_raises_input_error(upstream, reply):
    upstream.answer = reply
    with pytest.raises(InputError, match=upstream.url):
        await asyncio.to_thread(AdminClient(upstream.url, Settings()).accept_finding, "id")


def test_connection_error_names_the_url():
    with (
        reserve_closed_port() as url,
        pytest.raises(InputError, match=f"cannot connect to modeltap at {url}"),
    ):
        AdminClient(url, Settings()).list_open_findings()
