"""Generate the keys if they are absent, and copy the sidecar keys to the sidecars' namespaces.

The chart's Job runs this, because a template that generated keys would not render reproducibly.
"""

import base64
import json
import os
import secrets
import ssl
import sys
import urllib.request
from pathlib import Path

SIDECAR_FIELDS = ["key", "hub-token"]
FIELDS = [*SIDECAR_FIELDS, "admin-token"]
SIDECAR_SECRET = "modeltap-sidecar"
MIN_LENGTH = 16

account = Path(os.environ["SERVICE_ACCOUNT"])
host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
tls_context = ssl.create_default_context(cafile=account / "ca.crt")
tls_context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many clusters' CAs have no key identifier
opener = urllib.request.build_opener(
    urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls_context)
)


def send_request(
    method: str, namespace: str, name: str = "", body: dict | None = None
) -> dict | None:
    kind = "merge-patch+json" if method == "PATCH" else "json"
    request = urllib.request.Request(
        f"{server}/api/v1/namespaces/{namespace}/secrets/{name}".rstrip("/"),
        body and json.dumps(body).encode(),
        {
            "Authorization": f"Bearer {(account / 'token').read_text().strip()}",
            "Content-Type": f"application/{kind}",
        },
        method=method,
    )
    try:
        with opener.open(request, timeout=30) as response:
            return json.load(response)
    except OSError as error:
        if method == "GET" and getattr(error, "code", None) == 404:
            return None
        sys.exit(f"cannot {method} a Secret in {namespace}: {error}")


def create_secret(namespace: str, name: str, data: dict[str, str]) -> dict | None:
    metadata = {"name": name, "labels": {"app.kubernetes.io/part-of": "modeltap"}}
    print(f"making {namespace}/{name}")
    return send_request("POST", namespace, body={"metadata": metadata, "data": data})


def main(
    release_namespace: str, name: str, generate_keys: bool, namespaces: list[str], judge: str
) -> None:
    source = send_request("GET", release_namespace, name)
    if not source and generate_keys:
        generated_keys = {
            f: base64.b64encode(secrets.token_hex(32).encode()).decode() for f in FIELDS
        }
        source = create_secret(release_namespace, name, generated_keys)
    if not source:
        sys.exit(f"keys.existingSecret: there is no Secret {name} in {release_namespace}")
    data = source.get("data", {})
    for field in FIELDS:
        if len(base64.b64decode(data.get(field, "")).strip()) < MIN_LENGTH:
            sys.exit(f"Secret {name} needs `{field}`, of at least {MIN_LENGTH} characters")
    shared = {field: data[field] for field in SIDECAR_FIELDS}
    if data["admin-token"] in shared.values():
        sys.exit(f"in Secret {name}, `admin-token` must differ from what sidecars are given")
    if judge:
        shared["judge-key"] = (
            (send_request("GET", release_namespace, judge) or {}).get("data", {}).get("judge-key")
        )
        if not shared["judge-key"]:
            sys.exit(
                f"guard.secret: there is no Secret {judge} with `judge-key` in {release_namespace}"
            )
    for namespace in namespaces:
        if not (copy := send_request("GET", namespace, SIDECAR_SECRET)):
            create_secret(namespace, SIDECAR_SECRET, shared)
        elif not shared.items() <= copy.get("data", {}).items():
            print(f"updating {namespace}/{SIDECAR_SECRET}: restart the pods that use it")
            send_request("PATCH", namespace, SIDECAR_SECRET, {"data": shared})


if __name__ == "__main__":
    main(**json.loads(os.environ["PLAN"]))
