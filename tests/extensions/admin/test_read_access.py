"""The admin port behind an Ingress or a reverse proxy."""

from base64 import b64encode

import pytest

from modeltap.config.settings import Settings
from modeltap.records.errors import InputError

READ_TOKEN, ADMIN_TOKEN = "a-token-for-reading", "a-token-for-writing"
ACCEPT = "POST /api/findings/unknown/accept"  # 404 if it is authorised


def build_basic_header(password):
    return f"Authorization: Basic {b64encode(f'anyone:{password}'.encode()).decode()}"


async def test_read_token_is_required_everywhere_but_the_probes(start_sidecar, upstream):
    sidecar = await start_sidecar(upstream.url, read_token=READ_TOKEN, admin_token=ADMIN_TOKEN)

    async def get_status(line, *headers):
        return (await sidecar.request_admin(line, *headers)).status

    valid = [build_basic_header(READ_TOKEN), f"Authorization: Bearer {READ_TOKEN}"]
    invalid = ["Accept: */*", build_basic_header("ö"), "Authorization: Basic ö"]
    for path in "/", "/metrics", "/api/findings":
        assert [await get_status(f"GET {path}", header) for header in valid] == [200] * 2
        assert [await get_status(f"GET {path}", header) for header in invalid] == [401] * 3
    assert (await sidecar.request_admin("GET /")).headers["www-authenticate"].startswith("Basic")
    assert await get_status("GET /readyz") == 200
    # A browser repeats Basic credentials in cross-site requests, so they never authorise a write.
    for header in *valid, build_basic_header(ADMIN_TOKEN):
        assert await get_status(ACCEPT, header) == 403
    assert await get_status(ACCEPT, f"Authorization: Bearer {ADMIN_TOKEN}") == 404


@pytest.mark.parametrize("variable", ["MODELTAP_READ_TOKEN", "MODELTAP_ADMIN_TOKEN"])
async def test_findings_command_authenticates(
    start_sidecar, upstream, modeltap, monkeypatch, variable
):
    sidecar = await start_sidecar(upstream.url, read_token=READ_TOKEN, admin_token=ADMIN_TOKEN)
    monkeypatch.setenv(variable, READ_TOKEN if "READ" in variable else ADMIN_TOKEN)
    command = await modeltap("findings", "--url", sidecar.admin_url)
    assert await command.wait_for_exit_code() == 0


async def test_external_host_can_read_but_not_write_without_a_token(start_sidecar, upstream):
    sidecar = await start_sidecar(upstream.url, external_url="https://page.test/modeltap")
    assert (await sidecar.request_admin("GET /", host="page.test")).status == 200
    assert (await sidecar.request_admin("GET /", host="other.test")).status == 403
    assert (await sidecar.request_admin(ACCEPT, host="page.test")).status == 403
    assert (await sidecar.request_admin(ACCEPT)).status == 404


def test_read_token_must_differ_from_admin_token():
    with pytest.raises(InputError, match="read_token and admin_token must differ"):
        Settings(read_token=READ_TOKEN, admin_token=READ_TOKEN)
