"""The process of `serve`, `run`, `hub` and `board`: its event loop, limits and signals."""

import asyncio
import gc
import logging
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from pathlib import Path
from typing import Any

import uvloop
from msgspec.structs import replace
from yarl import URL

from modeltap.cli.signal_probe import run_signal_probe
from modeltap.config import base_urls
from modeltap.config.settings import Settings
from modeltap.records.errors import InputError
lazy from modeltap import service
lazy from modeltap.receivers.proxy.intercept import trust

log = logging.getLogger(__name__)

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
FORWARDED_SIGNALS = (*STOP_SIGNALS, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
KEYBOARD_SIGNALS = (signal.SIGINT, signal.SIGQUIT)
OPEN_FILE_LIMIT = 65536  # a call uses two descriptors, so the usual 1,024 would be a hidden limit
HUB_GC_THRESHOLD = 100_000  # with less, collections traverse the queue repeatedly
SIDECAR_GC_THRESHOLD = 50_000  # with less, full collections pause the relay at 1,000 streams
SWITCH_INTERVAL_SECONDS = 0.0005  # the longest that the relay waits for analysis to release the GIL


def run_serve(settings: Settings, upstreams: Mapping[str, URL]) -> int:
    return _run_sidecar_loop(_serve_until_stopped(settings, upstreams))


def run_command(settings: Settings, command: Sequence[str], environ: Mapping[str, str]) -> int:
    return _run_sidecar_loop(_serve_during_command(settings, command, environ))


def run_hub(settings: Settings) -> int:
    sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
    gc.set_threshold(HUB_GC_THRESHOLD)
    return run_until_stopped(service.run_hub(settings))


def run_until_stopped(server: AbstractAsyncContextManager[object]) -> int:
    async def main() -> int:
        _raise_file_limit()
        _set_on_stop_signal(stop := asyncio.Event())
        async with server:
            gc.freeze()
            await stop.wait()
        return 0

    return uvloop.run(main())


def _run_sidecar_loop(main: Coroutine[Any, Any, int]) -> int:
    sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
    gc.set_threshold(SIDECAR_GC_THRESHOLD)
    return uvloop.run(main)


def _raise_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        limit = OPEN_FILE_LIMIT if hard == resource.RLIM_INFINITY else min(OPEN_FILE_LIMIT, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, limit), hard))


async def _serve_until_stopped(settings: Settings, upstreams: Mapping[str, URL]) -> int:
    _raise_file_limit()
    _set_on_stop_signal(stop := asyncio.Event())
    async with service.run_sidecar(settings, upstreams) as sidecar:
        gc.freeze()  # or each full collection traverses every imported module while calls wait
        await stop.wait()
        _set_on_stop_signal(sidecar.skip_drain)
    return 0


async def _serve_during_command(
    settings: Settings, command: Sequence[str], environ: Mapping[str, str]
) -> int:
    upstreams, paths = base_urls.plan_upstreams(settings, environ)
    async with AsyncExitStack() as stack:
        if not settings.intercept:
            base_urls.check_env_files(settings, command, environ)
        elif not settings.trust_dir:  # the bundle has this command's own roots, so it is not shared
            trust_directory = stack.enter_context(trust.create_temporary_directory())
            settings = replace(settings, trust_dir=trust_directory)
        sidecar = await stack.enter_async_context(service.run_sidecar(settings, upstreams))
        sidecar.ends_with_command = True
        gc.freeze()
        if settings.intercept:
            variables = trust.build_environment(sidecar.url, settings.get_trust_directory())
            environ = {**environ, **variables}
        else:
            environ = base_urls.build_sdk_environment(sidecar.url, paths, environ)
        is_group_signal = stack.enter_context(run_signal_probe(KEYBOARD_SIGNALS))
        child = _start_child(command, environ, is_group_signal)
        _raise_file_limit()  # only now, so that the child inherits the original limit
        exit_code = await asyncio.to_thread(child.wait)
        _set_on_stop_signal(sidecar.skip_drain)
    if not sidecar.has_traffic:
        log.warning("no call came through. If some were made, look for a base URL in the code")
    return 128 - exit_code if exit_code < 0 else exit_code  # as a shell reports a signal


def _start_child(
    command: Sequence[str], environ: Mapping[str, str], is_group_signal: Callable[[int], bool]
) -> subprocess.Popen[bytes]:
    def forward_signal(number: int) -> None:
        # A terminal has already sent its keyboard signals to the whole foreground group.
        if not (number in KEYBOARD_SIGNALS and _is_in_foreground() and is_group_signal(number)):
            child.send_signal(number)

    for number in _filter_ignored(FORWARDED_SIGNALS):
        asyncio.get_running_loop().add_signal_handler(number, forward_signal, number)
    try:
        # Inherited descriptors stay open for the child. Ours are not inheritable.
        child = subprocess.Popen(command, env=environ, close_fds=False)
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from None
    return child


def _set_on_stop_signal(event: asyncio.Event) -> None:
    for number in _filter_ignored(STOP_SIGNALS):
        asyncio.get_running_loop().add_signal_handler(number, event.set)


def _filter_ignored(numbers: Sequence[signal.Signals]) -> list[signal.Signals]:
    """Under nohup, SIGHUP stays ignored."""
    is_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [number for number in numbers if not (is_nohup and number == signal.SIGHUP)]


def _is_in_foreground() -> bool:
    """Query the controlling terminal: its signals arrive even if every stream is redirected."""
    with suppress(OSError), Path(os.ctermid()).open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
