"""The sidecar's container spec. The chart helm/modeltap-sidecar renders the same spec."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

from yarl import URL

from modeltap.config.settings import Settings
from modeltap.inject.options import Options
from modeltap.inject.pods import Pod

NAME = "modeltap"
ADMIN_PORT_NAME = "modeltap-admin"
LOOPBACK = "127.0.0.1"
SHARED_RESOURCE_NAME = "modeltap-sidecar"  # the chart's per-namespace Secret and ConfigMap
FILES_CONFIG_MAP = f"{SHARED_RESOURCE_NAME}-files"
# With interception, each pod generates a CA. Only the sidecar mounts its private key's volume.
KEY_MOUNT = {"name": "modeltap-key", "mountPath": "/var/lib/modeltap"}
TRUST_DIRECTORY = PurePosixPath("/var/run/modeltap")
TRUST_MOUNT = {"name": "modeltap-trust", "mountPath": str(TRUST_DIRECTORY)}
FLUSH_SECONDS = 5  # of the grace period, reserved for exporting the last observations
USER_ID = 65532


def build_volumes(settings: Settings) -> list[dict[str, Any]]:
    mounts = [KEY_MOUNT, TRUST_MOUNT] if settings.intercept else []
    return [
        {"name": NAME, "configMap": {"name": FILES_CONFIG_MAP}},
        *({"name": mount["name"], "emptyDir": {"medium": "Memory"}} for mount in mounts),
    ]


def build_container(
    pod: Pod, options: Options, upstreams: Mapping[str, URL], service: str, environment: str
) -> dict[str, Any]:
    drain_seconds = max(pod.termination_grace_period_seconds - FLUSH_SECONDS, 0)
    environment = quote(environment, safe="") or "$(POD_NAMESPACE)"
    pins_url_key = {"name": FILES_CONFIG_MAP, "key": "pins-url", "optional": True}
    security: dict[str, Any] = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    if pod.security_context.get("runAsUser") == "0":  # otherwise the cluster assigns the user
        security["runAsUser"] = USER_ID
    return {
        "name": NAME,
        "image": options.image,
        # A native sidecar: it starts first, stops last and does not block a Job's completion.
        "restartPolicy": "Always",
        "args": [
            "serve",
            "--config=/etc/modeltap/config.yaml",
            f"--host={LOOPBACK}",
            f"--port={options.settings.port}",
            "--admin-host=$(POD_IP)",
            f"--admin-port={options.settings.admin_port}",
            *(
                f"--upstream={name}={url}" if name else f"--upstream={url}"
                for name, url in sorted(upstreams.items())
            ),
            *_build_intercept_args(options.settings),
        ],
        "envFrom": [{"configMapRef": {"name": SHARED_RESOURCE_NAME}}],
        "env": [
            _build_field_variable("POD_IP", "status.podIP"),
            _build_field_variable("POD_NAMESPACE", "metadata.namespace"),
            _build_secret_variable("MODELTAP_KEY", "key"),
            _build_secret_variable("MODELTAP_HUB_TOKEN", "hub-token"),
            _build_secret_variable("JUDGE_API_KEY", "judge-key", optional=True),
            {"name": "MODELTAP_PINS_URL", "valueFrom": {"configMapKeyRef": pins_url_key}},
            {"name": "MODELTAP_DRAIN_SECONDS", "value": str(drain_seconds)},
            {"name": "OTEL_SERVICE_NAME", "value": service},
            {
                "name": "OTEL_RESOURCE_ATTRIBUTES",
                "value": f"deployment.environment.name={environment}",
            },
        ],
        "ports": [{"name": ADMIN_PORT_NAME, "containerPort": options.settings.admin_port}],
        "startupProbe": _build_probe("/readyz", options, period=1, failures=120),
        # A restart aborts the application's open calls, so it requires a minute of failed probes.
        "livenessProbe": _build_probe("/healthz", options, period=10, failures=6),
        # The memory limit exceeds the sum of the relay's buffer limits.
        "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}, "limits": {"memory": "768Mi"}},
        "securityContext": security,
        "volumeMounts": [
            {"name": NAME, "mountPath": "/etc/modeltap", "readOnly": True},
            *([KEY_MOUNT, TRUST_MOUNT] if options.settings.intercept else []),
        ],
    }


def _build_intercept_args(settings: Settings) -> list[str]:
    if not settings.intercept:
        return []
    return [
        "--intercept",
        f"--state-dir={KEY_MOUNT['mountPath']}",
        f"--trust-dir={TRUST_DIRECTORY}",
        *(f"--intercept-host={host}" for host in settings.intercept_hosts),
    ]


def _build_field_variable(name: str, path: str) -> dict[str, Any]:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def _build_secret_variable(name: str, key: str, **extra_fields: bool) -> dict[str, Any]:
    return {
        "name": name,
        "valueFrom": {"secretKeyRef": {"name": SHARED_RESOURCE_NAME, "key": key, **extra_fields}},
    }


def _build_probe(path: str, options: Options, *, period: int, failures: int) -> dict[str, Any]:
    return {
        "httpGet": {"path": path, "port": options.settings.admin_port},
        "periodSeconds": period,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }
