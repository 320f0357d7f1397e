import asyncio
from datetime import date

import pytest
from click.testing import CliRunner

from modeltap.cli.commands.pin import pin
from modeltap.extensions.pins import Pin, PinRegistry, file
from modeltap.records.errors import InputError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "pins.yaml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_names_are_parsed_as_strings(path, encoding):
    path.write_text("1.10: 010\r\nno:\r\n  snapshot: x:0\r\n  retires: 2031-02-03\r\n", encoding)
    assert file.read_pins(path) == {"1.10": Pin("010"), "no": Pin("x:0", date(2031, 2, 3))}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: b\na: c", "line 2: a is set twice"),
        ("a:", "bad pin of 'a'"),
        ("a: two words", "bad pin of 'a'"),
        ("a: {snapshot: b, retire: 2031-01-01}", "unknown field `retire`"),
        ("a: {snapshot: b, retires: 1/2/2031}", "YYYY-MM-DD"),
        ("a: {snapshot: b, upstream: 'https://x'}", "upstream: HOST"),
        ("a: a", "pinned to itself"),
        ("version: one", "file format version"),
        ("a:b", "one `ALIAS: SNAPSHOT` per line"),
    ],
)
def test_invalid_file_error_names_the_cause(path, text, message):
    path.write_text(text)
    with pytest.raises(InputError, match=message):
        file.read_pins(path)


def test_pin_command_preserves_other_lines(path):
    path.write_text("# why\na:\n  snapshot: a-1\n  retires: 2099-01-01\n# and\nb: b-1  # so")

    def run_command(*arguments):
        return CliRunner().invoke(pin, [*arguments, "--pins-file", str(path)])

    assert "a is pinned to a-2\n" in run_command("a", "a-2").output
    assert path.read_text() == "# why\n# and\nb: b-1  # so\na: a-2\n"
    run_command("c", "c-1", "--retires", "2099-02-03", "--upstream", "example.com")
    run_command("--remove", "a")
    assert file.read_pins(path) == {
        "b": Pin("b-1"),
        "c": Pin("c-1", date(2099, 2, 3), "example.com"),
    }
    assert "has no pin of a" in str(run_command("--remove", "a").exception)
    assert "would have no effect" in str(
        run_command("a", "a-1", "--retires", "2020-01-01").exception
    )


def test_uneditable_file_is_unmodified(path):
    path.write_text("{a: a-1, b: b-1}")
    with pytest.raises(InputError, match="edit it manually"):
        file.write_pin(path, "a", None)
    assert [entry.read_text() for entry in path.parent.iterdir()] == ["{a: a-1, b: b-1}"]


def test_pin_warns_then_expires_on_retirement_date(path, monkeypatch, caplog):
    path.write_text("a: {snapshot: a-1, retires: 2031-02-03, upstream: Here}")
    monkeypatch.setattr("modeltap.extensions.pins.live.get_utc_date", lambda: date(2031, 2, 1))
    pins = PinRegistry(path)
    assert (pins.get_snapshot("here", "a"), pins.get_snapshot("there", "a")) == ("a-1", None)
    assert "retires on 2031-02-03, in 2 days" in caplog.text
    monkeypatch.setattr("modeltap.extensions.pins.live.get_utc_date", lambda: date(2031, 2, 3))
    assert PinRegistry(path).get_snapshot("here", "a") is None


async def test_partially_written_file_is_not_loaded(path, monkeypatch):
    monkeypatch.setattr("modeltap.extensions.pins.live.POLL_SECONDS", 0)
    pins, snapshots, partial_writes = PinRegistry(path), [], ["a: a", "a: a-", "a: a-1", "a: a-12"]

    update_active = pins._update_active

    def on_poll():
        update_active()
        snapshots.append(pins.get_snapshot("", "a"))
        if partial_writes:
            path.write_text(partial_writes.pop(0))
        elif snapshots[-1]:
            poll_task.cancel()

    monkeypatch.setattr(pins, "_update_active", on_poll)
    await asyncio.wait([poll_task := asyncio.create_task(pins.poll_file())], timeout=10)
    assert set(snapshots) == {None, "a-12"}


async def test_default_file_is_editable_only_while_a_relay_uses_it(start_sidecar, upstream):
    sidecar = await start_sidecar(upstream.url)
    assert CliRunner().invoke(pin, ["a", "a-1"]).exit_code == 0
    await sidecar.stop()
    assert "no running modeltap uses" in str(CliRunner().invoke(pin, ["a", "a-2"]).exception)
    assert CliRunner().invoke(pin).output == "a is pinned to a-1\n"
