"""Other gateways, started on loopback with their telemetry and remote fetches disabled.

Each start function returns the process and its readiness path.
"""

import json
import secrets
from pathlib import Path

from harness import HOST, Process, build_environment

START_SECONDS = 120
KEY = f"sk-{secrets.token_hex(32)}"  # LiteLLM does not start without one
# Portkey has no setting for its address, and would listen on all of them.
LOOPBACK_PRELOAD = """
const { prototype } = require("net").Server, { listen } = prototype;
prototype.listen = function (port, _, done) { return listen.call(this, port, "127.0.0.1", done); };
"""
LITELLM_FETCHES = (
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "MODEL_COST_MAP",
    "POLICY_TEMPLATES",
)


def start_portkey(
    script: str, port: int, upstream: str, otlp: str, work_directory: Path
) -> tuple[Process, str]:
    (preload := work_directory / "loopback.cjs").write_text(LOOPBACK_PRELOAD)
    argv = ["node", "--require", str(preload), script, f"--port={port}", "--headless"]
    return Process(
        argv, work_directory / "portkey.log", build_environment(NODE_ENV="production")
    ), "/"


def build_portkey_headers(upstream: str) -> dict[str, str]:
    return {"x-portkey-provider": "openai", "x-portkey-custom-host": f"{upstream}/v1"}


def start_litellm(
    command: str, port: int, upstream: str, otlp: str, work_directory: Path
) -> tuple[Process, str]:
    """With Prometheus metrics and spans, as modeltap has."""
    route = {"model": "openai/gpt-4o", "api_base": f"{upstream}/v1", "api_key": "none"}
    config = {
        "model_list": [{"model_name": "gpt-4o", "litellm_params": route}],
        "litellm_settings": {"callbacks": ["prometheus", "otel"]},
    }
    (path := work_directory / "litellm.yaml").write_text(json.dumps(config))
    env = build_environment(
        LITELLM_MASTER_KEY=KEY,
        LITELLM_TELEMETRY_DISABLED="true",
        OTEL_EXPORTER="otlp_http",
        OTEL_ENDPOINT=f"{otlp}/v1/traces",
        OTEL_BSP_SCHEDULE_DELAY="500",
        **{f"LITELLM_LOCAL_{name}": "True" for name in LITELLM_FETCHES},
    )
    argv = [command, "--config", str(path), "--host", HOST, "--port", str(port)]
    return Process(argv, work_directory / "litellm.log", env), "/health/liveliness"
