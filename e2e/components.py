"""Install and run the real programs that the end-to-end tests use."""

import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / ".cache"
# The Makefile installs this environment, which has mitmproxy, from intercept.lock.
INTERCEPT_MODELTAP = CACHE / "intercept-venv/bin/modeltap"
LOG_TAIL_LINES = 40


def install_conda_package(package: str, prefix: Path, *options: str) -> Path:
    """Install `package` from conda-forge into `prefix`, unless that exists. Return `prefix`."""
    if not prefix.exists():
        if not shutil.which("micromamba"):
            raise SystemExit(f"cannot install {package}: micromamba is not on PATH")
        command = ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", *options]
        subprocess.run([*command, package], check=True)
    return prefix


def install_conda_program(program: str, package: str) -> str:
    """Return the path of `program`. Unless it is on PATH, install `package` into the cache."""
    return (
        shutil.which(program) or f"{install_conda_package(package, CACHE / program)}/bin/{program}"
    )


def install_locked_python(name: str) -> Path:
    """Return the prefix of a Python 3.13 that has the packages of e2e/`name`.lock."""
    prefix = install_conda_package("python=3.13", CACHE / name)
    install = [
        Path(sys.executable).with_name("uv"),
        "pip",
        "install",
        "--quiet",
        "--require-hashes",
    ]
    subprocess.run([*install, "--python", prefix, "-r", ROOT / f"e2e/{name}.lock"], check=True)
    return prefix


def install_debian_program(program: str, package: str) -> str:
    """Return `program`. Unless it is on PATH, install `package` with apt."""
    if not shutil.which(program):
        subprocess.run(["apt-get", "update", "-qq"], check=True)
        subprocess.run(["apt-get", "install", "-y", "--no-install-recommends", package], check=True)
    return program


def find_free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def fetch_text(url: str | urllib.request.Request) -> str:
    with urllib.request.urlopen(url, timeout=10) as response:
        return str(response.read().decode())


def wait_until[T](description: str, probe: Callable[[], T], timeout_seconds: float = 60) -> T:
    """Poll `probe`, ignoring OSError, and return its first truthy result."""
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if result := probe():
                return result
        time.sleep(0.2)
    raise SystemExit(f"FAIL: timed out after {timeout_seconds:.0f} s waiting for {description}")


def wait_until_ready[T](
    process: subprocess.Popen[bytes], log: Path, probe: Callable[[], T], timeout_seconds: float = 60
) -> T:
    """Like `wait_until`, but fail with the end of `log` as soon as `process` exits."""
    program = process.args[0]

    def probe_running_process() -> T:
        if (status := process.poll()) is not None:
            tail = "\n".join(log.read_text(errors="replace").splitlines()[-LOG_TAIL_LINES:])
            raise SystemExit(f"FAIL: {program} exited with {status} during startup. {log}:\n{tail}")
        return probe()

    return wait_until(f"{program} to start (see {log})", probe_running_process, timeout_seconds)


@contextmanager
def run_process(
    argv: Sequence[object], log: Path, ready_url: str = "", env: Mapping[str, str] | None = None
) -> Generator[subprocess.Popen[bytes]]:
    """Run `argv` for the duration of the block, which starts when `ready_url` responds."""
    with log.open("ab") as output:
        process = subprocess.Popen(list(map(str, argv)), stdout=output, stderr=output, env=env)
    try:
        if ready_url:
            wait_until_ready(process, log, lambda: fetch_text(ready_url) is not None)
        yield process
    finally:
        process.terminate()
        process.wait(60)


def check_condition(condition: object, description: str) -> None:
    if not condition:
        raise SystemExit(f"FAIL: {description}")
    print(f"ok    {description}", flush=True)


def create_output_directory(name: str) -> Path:
    """Return an empty directory for one test's state and logs. It is retained after the test."""
    directory = CACHE / name
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    return directory
