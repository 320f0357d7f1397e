"""Distinguishes a signal to the process group, such as Ctrl-C, from one to this process alone.

A Python signal handler is not told the sender. So a second process in the group keeps the signals
blocked, and reports whether one is pending.
"""

import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

PROBE_SCRIPT = """
import os, signal
while request := os.read(0, 1):
    if is_pending := request[0] in signal.sigpending():
        signal.sigwait(request)
    os.write(1, bytes([is_pending]))
"""


@contextmanager
def run_signal_probe(numbers: Sequence[int]) -> Iterator[Callable[[int], bool]]:
    """Yield a function that reports whether the group received a signal since its last call."""
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)  # the probe inherits the mask
    try:
        probe = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", PROBE_SCRIPT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)

    def is_group_signal(number: int) -> bool:
        assert probe.stdin
        assert probe.stdout
        with suppress(OSError, ValueError):  # the probe has exited, or its pipes are closed
            probe.stdin.write(bytes([number]))
            return probe.stdout.read(1) == b"\x01"
        return False

    with probe:
        yield is_group_signal
