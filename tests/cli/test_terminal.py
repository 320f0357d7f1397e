"""`modeltap run` on a terminal, which sends keyboard signals to the child process too."""

import asyncio
import os
import pty
import signal
import sys
from contextlib import suppress

import pytest

from tests.support.calls import build_chat_response
from tests.support.sidecars import EPHEMERAL_PORT_FLAGS
from tests.support.wire import TIMEOUT_SECONDS, wait_until

CTRL_C = b"\x03"
LOGIN_SCRIPT = "import os, sys; os.login_tty(0); os.execvp('sh', ['sh', '-c', *sys.argv[1:]])"
# Many programs treat a second SIGINT as "exit immediately", so this script detects one.
GRACEFUL_SCRIPT = """
import os, signal, sys, urllib.request
signal.alarm(120)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
with open("/dev/tty", "w", buffering=1) as terminal:
    print("ready", file=terminal)
    signal.sigwait([signal.SIGINT])
    print("interrupted", file=terminal)
    urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", b"{}").read()
sys.exit(8 if signal.SIGINT in signal.sigpending() else 7)
"""
SLEEP_SCRIPT = "import time; print('ready'); time.sleep(120)"


class Terminal:
    def __init__(self):
        self.master_fd, self.slave_fd = pty.openpty()
        os.set_blocking(self.master_fd, False)
        self.output = b""

    async def start(self, *arguments, redirections=""):
        command = f'exec "$@" {redirections}', "sh", sys.executable, "-m", "modeltap", *arguments
        self.process = await asyncio.create_subprocess_exec(
            sys.executable, "-c", LOGIN_SCRIPT, *command, stdin=self.slave_fd
        )

    def has_output(self, text):
        with suppress(OSError):
            while chunk := os.read(self.master_fd, 1 << 16):
                self.output += chunk
        return text in self.output

    async def wait_for_exit(self):
        return await asyncio.wait_for(self.process.wait(), TIMEOUT_SECONDS)


@pytest.fixture
async def run_script(state_dir, upstream, collector, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{upstream.url}/v1")
    upstream.answer = build_chat_response()
    terminal = Terminal()

    async def run_script(script, **options):
        command = "--upstream", f"local={upstream.url}", "--", sys.executable, "-c", script
        await terminal.start("run", *EPHEMERAL_PORT_FLAGS, *command, **options)
        await wait_until(lambda: terminal.has_output(b"ready"))
        return terminal

    yield run_script
    if terminal.process.returncode is None:
        os.killpg(terminal.process.pid, signal.SIGKILL)
        await terminal.process.wait()
    os.close(terminal.master_fd)
    os.close(terminal.slave_fd)


@pytest.mark.parametrize("redirections", ["", "</dev/null >/dev/null 2>&1"], ids=bool)
async def test_sigint_is_delivered_once_and_sidecar_outlives_child(
    run_script, collector, redirections
):
    terminal = await run_script(GRACEFUL_SCRIPT, redirections=redirections)
    terminal.process.send_signal(signal.SIGSTOP)  # otherwise two SIGINTs could coalesce
    os.write(terminal.master_fd, CTRL_C)
    await wait_until(lambda: terminal.has_output(b"interrupted"))
    terminal.process.send_signal(signal.SIGCONT)
    assert await terminal.wait_for_exit() == 7
    assert len(collector.spans) == 1
    assert not terminal.has_output(b"Traceback")


async def test_child_killed_by_sigint_exits_130(run_script):
    terminal = await run_script(SLEEP_SCRIPT)
    os.write(terminal.master_fd, CTRL_C)
    assert await terminal.wait_for_exit() == 128 + signal.SIGINT


async def test_sigint_sent_to_the_foreground_process_alone_is_forwarded(run_script):
    terminal = await run_script(GRACEFUL_SCRIPT)
    terminal.process.send_signal(signal.SIGINT)
    assert await terminal.wait_for_exit() == 7
