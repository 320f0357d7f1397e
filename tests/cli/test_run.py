"""`modeltap run`. Every test sets an upstream, so no request can reach a real provider."""

import signal
import sys

import pytest

from tests.support.calls import build_chat_response
from tests.support.sidecars import EPHEMERAL_PORT_FLAGS
from tests.support.wire import wait_until

CLIENT_SCRIPT = """
import os, resource, sys, urllib.request
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
print(urllib.request.urlopen(url, b'{"model": "alias"}').status, sys.argv[1:])
print(resource.getrlimit(resource.RLIMIT_NOFILE)[0], os.environ.get("OPENBLAS_NUM_THREADS"))
sys.exit(7)
"""
SIGNAL_SCRIPT = """
import os, signal
signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b"nudged"))
signal.alarm(120)
os.write(1, b"ready")
while True:
    signal.sigtimedwait([], 0.05)
"""


@pytest.fixture
def run_command(modeltap, upstream):
    upstream_flags = "--upstream", f"local={upstream.url}"
    return lambda *command, **options: modeltap(
        "run", *EPHEMERAL_PORT_FLAGS, *upstream_flags, "--", *command, **options
    )


async def test_child_is_proxied_with_arguments_and_limits_unchanged(
    run_command, upstream, collector, monkeypatch
):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{upstream.url}/gateway/v1/")
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    upstream.answer = build_chat_response()
    command = await run_command(sys.executable, "-c", CLIENT_SCRIPT, "--port", open_files=1024)
    assert await command.wait_for_exit_code() == 7
    assert command.output == "200 ['--port']\n1024 None\n"
    assert upstream.requests[0].line == "POST /gateway/v1/chat/completions HTTP/1.1"
    assert [span.proto.name for span in collector.spans] == ["chat alias"]
    assert "no call came through" not in command.log


async def test_signals_are_forwarded(run_command):
    command = await run_command(sys.executable, "-c", SIGNAL_SCRIPT)
    await wait_until(lambda: "ready" in command.output)
    command.process.send_signal(signal.SIGUSR1)
    await wait_until(lambda: "nudged" in command.output)
    command.process.terminate()
    assert await command.wait_for_exit_code() == 128 + signal.SIGTERM
    assert "no call came through" in command.log


async def test_missing_command_exits_2(run_command, state_dir):
    command = await run_command("no-such-command")
    assert await command.wait_for_exit_code() == 2
    assert (
        command.log == "modeltap: cannot run no-such-command: it is not found, or not executable\n"
    )
    assert not state_dir.exists()
