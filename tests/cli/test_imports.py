"""A command loads only the libraries that it uses: each costs start time and memory."""

import subprocess
import sys

from tests.support.servers import reserve_closed_port

OPTIONAL_LIBRARIES = {
    *("anthropic", "apprise", "cryptography", "grpc", "jinja2", "jsonschema", "openai"),
    *("opentelemetry.sdk.trace", "requests", "rich", "scipy", "websockets", "yaml"),
}


def list_loaded_modules(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "modeltap", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_findings_loads_neither_the_relay_nor_the_detectors():
    with reserve_closed_port() as url:
        modules = list_loaded_modules("findings", "--url", url)
    assert "urllib.request" in modules
    assert not modules & {*OPTIONAL_LIBRARIES, "aiohttp", "asyncio", "numpy"}


def test_a_sidecar_with_spans_loads_no_optional_library(tmp_path, monkeypatch):
    with reserve_closed_port() as url:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        flags = f"--upstream={url}", "--port=0", "--admin-port=0", f"--state-dir={tmp_path}"
        modules = list_loaded_modules("run", *flags, "--", "true")
    assert {"modeltap.exporters.spans.exporter", "modeltap.receivers.proxy.relay"} <= modules
    assert not modules & OPTIONAL_LIBRARIES
