"""Bad input produces one line that names the cause, and exit code 2. No data is lost."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.calls import establish_baseline, swap_model
from tests.support.sidecars import EPHEMERAL_PORT_FLAGS


@pytest.fixture
def get_error_line(modeltap, upstream):
    async def get_error_line(*flags):
        command = await modeltap(
            "serve", *EPHEMERAL_PORT_FLAGS, "--upstream", f"a={upstream.url}", *flags
        )
        assert await command.wait_for_exit_code() == 2
        (line,) = command.log.splitlines()
        assert (line.partition(": ")[0], command.output) == ("modeltap", "")
        return line

    return get_error_line


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--upstream", "b=api.test"], "upstream b: 'api.test' is not a URL"),
        (["--prot", "1"], "--prot"),
        (["--port", "http"], "bad setting 'port'"),
        (["--config", "no\nsuch.yaml"], "cannot read no such.yaml"),
    ],
)
async def test_invalid_flag_is_reported(get_error_line, state_dir, flags, cause):
    assert cause in await get_error_line(*flags)
    assert not state_dir.exists()


async def test_unknown_setting_gets_a_suggestion(get_error_line, monkeypatch):
    monkeypatch.setenv("MODELTAP_STATEDIR", "a")
    assert "did you mean 'state_dir'?" in await get_error_line()


async def test_port_in_use_is_reported(get_error_line, upstream):
    line = await get_error_line("--admin-port", upstream.port)
    assert line.endswith(f"{upstream.address} (--admin-port): Address already in use")


async def test_uncreatable_state_directory_is_reported(get_error_line, tmp_path):
    (tmp_path / "file").touch()
    assert "cannot write to state directory" in await get_error_line(
        "--state-dir", tmp_path / "file/state"
    )


async def test_locked_state_directory_is_reported(get_error_line, sidecar, upstream):
    await establish_baseline(sidecar, upstream)
    assert "in use by another modeltap" in await get_error_line()
    assert (await swap_model(sidecar, upstream))["status"] == "open"


async def test_newer_state_version_is_rejected_and_unmodified(get_error_line, sidecar, state_dir):
    await sidecar.stop()
    with closing(sqlite3.connect(path := state_dir / "modeltap.db")) as db:
        db.execute("PRAGMA user_version = 1000")
    before = path.read_bytes()
    assert "from a newer modeltap" in await get_error_line()
    assert path.read_bytes() == before
