import asyncio
import sqlite3
from contextlib import closing

import msgspec
import pytest
from aiohttp.test_utils import TestClient, TestServer
from click.testing import CliRunner
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from prometheus_client.parser import text_string_to_metric_families

from modeltap.cli.commands.board import board
from modeltap.extensions.board import server
from modeltap.extensions.board.database import BoardDatabase
from modeltap.extensions.board.report import HOUR, MAX_BYTES, PATH, format_public_key, sign_report
from modeltap.extensions.board.status import BoardStatus
from modeltap.records.errors import InputError
from tests.extensions.board.simulation import BASELINE_VOICE, VERBOSE_VOICE, BoardSimulation


@pytest.fixture
def simulation(tmp_path):
    with closing(BoardSimulation(tmp_path, 3)) as instance:
        yield instance


@pytest.fixture
async def client(simulation, monkeypatch):
    monkeypatch.setattr(server, "CACHE_TTL_MULTIPLIER", 0)
    board_server = server.BoardServer(simulation.evaluator, lambda: simulation.now)
    async with TestClient(TestServer(board_server.build_application())) as instance:
        await instance.get("/v1/weather")  # waits for the first expiry pass
        yield instance


@pytest.fixture
def operator(tmp_path):
    def run_command(*command_line):
        arguments = [*command_line, "--state-dir", str(tmp_path)]
        return CliRunner().invoke(board, arguments, catch_exceptions=False).output

    return run_command


async def post_report(client, body, **headers):
    response = await client.post(PATH, data=body, headers=headers)
    return response.status, (await response.json()).get("reason")


async def test_admitting_and_removing_need_no_restart(client, simulation, operator):
    key = Ed25519PrivateKey.generate()
    body = sign_report(simulation.sample_report(), key)
    assert await post_report(client, body) == (403, "unknown_observer")
    assert "Acme has 1 key" in operator("admit", "Acme", f" {format_public_key(key).upper()}\n")
    assert await post_report(client, body) == (202, None)
    assert await post_report(client, body) == (409, "replayed")
    assert f"{simulation.get_model().feeds[0].observer}  acme large" in operator("observers")
    operator("remove", "ACME")
    assert await post_report(client, body) == (403, "unknown_observer")
    assert not (await (await client.get("/v1/weather")).json())["models"]


def test_invalid_operator_arguments_are_rejected(simulation, operator):
    for command_line, message in [
        (("admit", "Acme", "abc"), "64 hexadecimal digits"),
        (("admit", "\x1b[2J", "a" * 64), "printable"),
        (
            ("admit", "Acme", format_public_key(simulation.keys[0])),
            "already admitted for Organisation 0",
        ),
        (("remove", "Nobody"), "no organisation or key"),
    ]:
        with pytest.raises(InputError, match=message):
            operator(*command_line)
    assert "options after `observers`" in operator("--port", "1", "observers")
    assert "nan is not a number" in operator("--grace-hours", "nan", "observers")


async def test_bad_bodies_are_refused_with_the_reason(client):
    assert await post_report(client, b" " * 2 * MAX_BYTES) == (413, "oversized")
    assert await post_report(client, b"") == (400, "malformed")
    assert await post_report(client, b'{"version": 1, "report": {}}') == (401, "unsigned")


async def test_storage_error_is_retryable(client, simulation):
    body = sign_report(simulation.sample_report(), simulation.keys[0])
    simulation.db.connection.execute("PRAGMA query_only = ON")
    assert await post_report(client, body) == (503, "busy")
    simulation.db.connection.execute("PRAGMA query_only = OFF")
    assert await post_report(client, body) == (202, None)


async def test_all_endpoints_show_alert_and_name_only_consenting_members(client, simulation):
    simulation.admit_observer("<b>Bold</b> & Co", named=True)
    simulation.run_hours(3, [BASELINE_VOICE] * 3)
    simulation.run_hours(2, [VERBOSE_VOICE] * 3)
    simulation.now += HOUR
    await post_report(client, b"{}")
    paths = "/v1/weather", "/metrics", "/", "/?provider=acme&model=large"
    document, metrics, overview, page = texts = [await (await client.get(p)).text() for p in paths]

    assert msgspec.json.decode(document, type=BoardStatus) == simulation.get_board_status()
    samples = {
        (sample.name, *(v for k, v in sample.labels.items() if k not in ("provider", "model"))): (
            sample.value
        )
        for family in text_string_to_metric_families(metrics)
        for sample in family.samples
    }
    assert samples["modeltap_board_alerts", "change"] == 1
    assert samples["modeltap_board_reports_total", "malformed"] == 1
    assert samples["modeltap_board_censored_samples", "no_report"] == 3 * simulation.cases
    assert "1 model under alert" in overview
    assert "&lt;b&gt;Bold&lt;/b&gt; &amp; Co" in overview
    assert page.count("<figure>") == 6
    for secret in "Organisation 0", format_public_key(simulation.keys[0]), simulation.db.secret:
        assert not any(secret in text for text in texts)
    assert (await client.get("/?provider=acme&model=other")).status == 404


async def test_slow_clients_time_out(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "IDLE_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(server, "TRANSFER_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(server.page, "render_overview", lambda _: bytes(32 << 20))
    async with (
        asyncio.timeout(10),
        server.run_board(tmp_path, "127.0.0.1", 0, [], min_interval=1, grace=1) as url,
    ):

        async def send_partial_request(line):
            reader, writer = await asyncio.open_connection(url.host, url.port)
            writer.write(line.replace("|", " HTTP/1.1\r\nHost: board\r\n").encode())
            return reader, writer

        unread, _unread_writer = await send_partial_request("GET /|\r\n")
        await unread.readline()
        no_body, _no_body_writer = await send_partial_request(
            f"POST {PATH}|Content-Length: 9\r\n\r\n"
        )
        assert b" 503 " in await no_body.readline()
        no_head, _no_head_writer = await send_partial_request("GET /|")
        assert await no_head.read() == b""
        assert len(await unread.read()) < 32 << 20


async def test_non_loopback_host_requires_url(tmp_path):
    with pytest.raises(InputError, match="--url is required"):
        async with server.run_board(tmp_path, "0.0.0.0", 0, [], min_interval=1, grace=1):
            pass


def test_newer_or_corrupt_file_is_rejected_unmodified(tmp_path):
    path = tmp_path / "board.db"
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="newer modeltap"):
        BoardDatabase(tmp_path)
    path.write_bytes(b"not a database" * 99)
    with pytest.raises(InputError, match="cannot use"):
        BoardDatabase(tmp_path)
    assert path.read_bytes() == b"not a database" * 99
