"""`make e2e-node`: the Node.js SDKs under `modeltap run` and `inject`, against a mock provider."""

import json
import os
import subprocess
import sys
from pathlib import Path

import yaml

from e2e.components import check_condition, create_output_directory, find_free_port, run_process
from tests.extensions.guard.provider import Provider
from tests.support.sidecars import EPHEMERAL_PORT_FLAGS

MODELTAP = sys.executable, "-m", "modeltap"
ANSWER = "Hello."
EXPECTED_PATHS = {
    "@anthropic-ai/sdk": "/v1/messages",
    "@ai-sdk/anthropic": "/v1/messages",
    "@ai-sdk/anthropic, streamed": "/v1/messages",
    "openai": "/v1/chat/completions",
    "@ai-sdk/openai": "/v1/responses",
    "@google/genai": "/v1/models/alias:generateContent",
    "@ai-sdk/google": "/v1beta/models/alias:generateContent",
}
APPLICATION = "node", str(Path(__file__).with_name("app.mjs")), *EXPECTED_PATHS
KEY_VARIABLES = (
    "ANTHROPIC_API_KEY",
    "OPENAI_API_KEY",
    "GEMINI_API_KEY",
    "GOOGLE_GENERATIVE_AI_API_KEY",
)
ENVIRONMENT = {"PATH": os.environ["PATH"], **dict.fromkeys(KEY_VARIABLES, "test")}


def check_application(
    description: str,
    provider: Provider,
    launcher: list[str],
    variables: dict[str, str],
    base_path: str = "",
) -> None:
    provider.requests.clear()
    output = subprocess.check_output([*launcher, *APPLICATION], env=ENVIRONMENT | variables)
    results = json.loads(output)
    for (name, path), request in zip(EXPECTED_PATHS.items(), provider.requests, strict=True):
        check_condition(
            (results[name], request.path) == (ANSWER, base_path + path),
            f"{description}: {name} requests {request.path} and gets {results[name]!r}",
        )


def build_base_urls(url: str, anthropic_suffix: str) -> dict[str, str]:
    return {
        "ANTHROPIC_BASE_URL": url + anthropic_suffix,
        "OPENAI_BASE_URL": f"{url}/v1",
        "GOOGLE_GEMINI_BASE_URL": url,
    }


def check_run(provider: Provider, directory: Path) -> None:
    run = [*MODELTAP, "run", *EPHEMERAL_PORT_FLAGS, f"--state-dir={directory}"]
    # Like the default upstreams, these have no path.
    upstreams = [f"--upstream={name}={provider.url}" for name in ("anthropic", "openai", "gemini")]
    check_application("run", provider, [*run, *upstreams, "--"], {})
    for base_path, suffix in ("", ""), ("/gateway", "/v1"):
        variables = build_base_urls(provider.url + base_path, suffix)
        description = f"run with ANTHROPIC_BASE_URL=...{base_path}{suffix}"
        check_application(description, provider, [*run, "--"], variables, base_path)


def check_inject(provider: Provider, directory: Path) -> None:
    """Run the injected pod's relay and application as local processes."""
    port, admin_port = find_free_port(), find_free_port()
    port_flags = f"--port={port}", f"--admin-port={admin_port}"
    env = [{"name": name, "value": url} for name, url in build_base_urls(provider.url, "").items()]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app"}}
    manifest = yaml.safe_dump(pod | {"spec": {"containers": [{"name": "app", "env": env}]}})
    inject = [*MODELTAP, "inject", "--image=modeltap", *port_flags]
    spec = yaml.safe_load(subprocess.check_output(inject, input=manifest, text=True))["spec"]
    upstreams = [flag for flag in spec["initContainers"][0]["args"] if "--upstream" in flag]
    serve = [*MODELTAP, "serve", *port_flags, *upstreams, f"--state-dir={directory}"]
    variables = {entry["name"]: entry["value"] for entry in spec["containers"][0]["env"]}
    ready_url = f"http://127.0.0.1:{admin_port}/readyz"
    with run_process(serve, directory / "serve.log", ready_url, ENVIRONMENT):
        check_application("inject", provider, [], variables)


if __name__ == "__main__":
    output_directory = create_output_directory("node")
    with Provider(ANSWER) as mock_provider:
        check_run(mock_provider, output_directory)
        check_inject(mock_provider, output_directory)
