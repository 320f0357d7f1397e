"""Runs a scheduled job in a subprocess with a minimal environment.

The subprocess reads one JSON request from standard input and writes a report to standard output.
"""

import os
import re
import signal
import ssl
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import msgspec
from yarl import URL

from modeltap.evals.suite import Suite
from modeltap.records.errors import InputError
from modeltap.util import addresses
from modeltap.util.error_reporter import format_error_location

# An allowlist: it excludes modeltap's tokens and the SDKs' key, header and URL variables.
INHERITED = re.compile(r"PATH|HOME|TMPDIR|TZ|LANG|LC_\w+|PYTHON\w+|LD_LIBRARY_PATH|SSL_CERT_\w+")
PROXY = re.compile(r"(https?|all|no)_proxy", re.IGNORECASE)
JOB_TIMEOUT_SECONDS = 3600  # added to twice the duration that the rate limit implies


class Request(Protocol):
    @property
    def suite(self) -> Suite: ...
    @property
    def archive(self) -> str: ...


class Report(Protocol):
    def __init__(self, *, problem: str) -> None: ...


class JobLauncher[JobReport: Report]:
    """Runs `module`, which calls `serve_job`."""

    def __init__(
        self, module: str, report_type: type[JobReport], relay_url: URL, ca_file: Path | None
    ) -> None:
        self._module, self._report_type = module, report_type
        self.relay_url, self._ca_file = relay_url, ca_file
        self._child: subprocess.Popen[bytes] | None = None
        self._closed = False

    def run(self, request: Request) -> JobReport:
        environ = build_environment(os.environ, request.suite.key_env, self.relay_url)
        if self._ca_file:
            roots = ssl.get_default_verify_paths().cafile
            files = [Path(roots), self._ca_file] if roots else [self._ca_file]
            bundle = Path(request.archive).with_name("trusted.pem")
            bundle.write_bytes(b"\n".join(file.read_bytes() for file in files))
            environ["SSL_CERT_FILE"] = str(bundle)
        return self._run_process(request, environ)

    def close(self) -> None:
        self._closed = True
        if self._child:
            self._child.kill()

    def _run_process(self, request: Request, environ: Mapping[str, str]) -> JobReport:
        with subprocess.Popen(
            [sys.executable, "-P", "-m", self._module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # a library's warning could quote a prompt
            env=environ,
            start_new_session=True,
        ) as self._child:
            assert self._child.stdin
            assert self._child.stdout
            if self._closed:
                self._child.kill()
            with suppress(BrokenPipeError):
                self._child.stdin.write(msgspec.json.encode(request) + b"\n")
                self._child.stdin.flush()
            output = self._child.stdout.read()
            code = self._child.wait()
        if code:
            exit_reason = f"signal {-code}" if code < 0 else f"exit code {code}"
            return self._report_type(problem=f"the run's process ended with {exit_reason}")
        return msgspec.json.decode(output, type=self._report_type)


def serve_job[JobRequest: Request, JobReport: Report](
    execute_job: Callable[[JobRequest], JobReport],
    request_type: type[JobRequest],
    report_type: type[JobReport],
) -> None:
    """The main function of the subprocess."""
    request = msgspec.json.decode(sys.stdin.buffer.readline(), type=request_type)
    threading.Thread(target=_exit_on_stdin_close, daemon=True).start()
    limits = request.suite.limits
    signal.alarm(int(min(JOB_TIMEOUT_SECONDS + 120 * limits.calls / limits.per_minute, 86400)))
    try:
        report = execute_job(request)
    except InputError as error:
        report = report_type(problem=str(error))
    except Exception as error:
        report = report_type(problem=f"the run failed with {format_error_location(error)}")
    sys.stdout.buffer.write(msgspec.json.encode(report))


def build_environment(environ: Mapping[str, str], key_env: str, relay_url: URL) -> dict[str, str]:
    return {"OPENBLAS_NUM_THREADS": "1"} | {
        name: value
        for name, value in environ.items()
        if name == key_env
        or INHERITED.fullmatch(name)
        or (PROXY.fullmatch(name) and not is_relay_address(value, relay_url))
    }


def is_relay_address(address: str, relay_url: URL) -> bool:
    try:
        url = URL(address if "//" in address else f"http://{address}")
        return addresses.is_same_listener(url, relay_url)
    except ValueError:
        return False


def _exit_on_stdin_close() -> None:
    """The pipe closes when the server exits, even after SIGKILL."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)
