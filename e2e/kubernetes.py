"""`make e2e-kubernetes`: the chart and `inject` against a real API server, under Helm 3 and 4.

There is no kubelet. Containers run as local processes, configured from the stored objects.
"""

import json
import subprocess
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

from e2e.chart import CHART, FULL_VALUES, SUITE, Helm, build_deployment, inject_sidecar
from e2e.cluster import POD_IP, Cluster, run_cluster
from e2e.components import (
    check_condition,
    create_output_directory,
    fetch_text,
    find_free_port,
    run_process,
    wait_until,
    wait_until_ready,
)
from e2e.image import ANSWER, Provider, send_chat_request, serve_provider

RELEASE_NAMESPACE, SHOP, SEARCH, UNLISTED = "modeltap", "shop", "search", "unlisted"
KEYS, SIDECAR_RESOURCE, HUB = "modeltap-keys", "modeltap-sidecar", "statefulset/modeltap-hub"
RESTRICTED = {
    "securityContext": {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
}
FORBIDDEN_ACTIONS = [
    ("list", "secrets", RELEASE_NAMESPACE),
    ("patch", f"secret/{KEYS}", RELEASE_NAMESPACE),
    ("get", "secret/database", SHOP),
    ("delete", f"secret/{SIDECAR_RESOURCE}", SHOP),
    ("create", "secrets", UNLISTED),
]
JUDGE = {"judge-key": "the-judges-key"}
CANARY_KEY = "the-canarys-key"


def is_authorized(kubectl: Cluster, verb: str, resource: str, namespace: str) -> bool:
    account = f"--as=system:serviceaccount:{RELEASE_NAMESPACE}:{KEYS}"
    return bool(
        kubectl.run_unchecked("auth", "can-i", verb, resource, "-n", namespace, account).stdout
        == "yes\n"
    )


def install_release(kubectl: Cluster, helm: Helm, values: dict) -> str:
    """Install or upgrade, and run the hook Job that Helm waits for. Return the Job's stderr."""
    previous_uid = kubectl.get(RELEASE_NAMESPACE, f"job/{KEYS}").get("metadata", {}).get("uid")

    def get_new_job() -> dict | None:
        job = kubectl.get(RELEASE_NAMESPACE, f"job/{KEYS}")
        return job if job and job["metadata"]["uid"] != previous_uid else None

    command = helm.build_command(
        "upgrade", "--install", "modeltap", CHART, "--timeout=1m", values=values
    )
    with run_process(command, log := kubectl.directory / "helm.log") as process:
        job = wait_until_ready(process, log, get_new_job)
        pod = job["spec"]["template"]["spec"]
        if not previous_uid and not kubectl.get(RELEASE_NAMESPACE, HUB):
            check_condition(
                not kubectl.create_pod(RELEASE_NAMESPACE, job).returncode,
                "  the Job's pod is admitted",
            )
            allowed = [action for action in FORBIDDEN_ACTIONS if is_authorized(kubectl, *action)]
            check_condition(
                is_authorized(kubectl, "create", "secrets", SHOP) and not allowed,
                "  its RBAC permissions are minimal",
            )
        argv, env = kubectl.build_local_command(RELEASE_NAMESPACE, pod, pod["containers"][0])
        result = subprocess.run(argv, env=env, capture_output=True, text=True)
        complete_job(kubectl, succeeded=not result.returncode)
        if bool(process.wait(90)) != bool(result.returncode):
            raise SystemExit(f"FAIL: Helm and its Job disagree: see {kubectl.directory}/helm.log")
    return result.stderr


def complete_job(kubectl: Cluster, *, succeeded: bool) -> None:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    kinds = ["SuccessCriteriaMet", "Complete"] if succeeded else ["FailureTarget", "Failed"]
    status = {"succeeded": 1, "completionTime": now} if succeeded else {"failed": 1}
    status |= {"startTime": now, "conditions": [{"type": k, "status": "True"} for k in kinds]}
    patch = "--subresource=status", "--type=merge", f"--patch={json.dumps({'status': status})}"
    kubectl("patch", "-n", RELEASE_NAMESPACE, f"job/{KEYS}", *patch)


def check_lifecycle(kubectl: Cluster, helm: Helm, values: dict) -> None:
    def get_sidecar_settings() -> str:
        return str(kubectl.get(SHOP, f"configmap/{SIDECAR_RESOURCE}-files")["data"]["config.yaml"])

    def get_hub_image() -> str:
        return str(
            kubectl.get(RELEASE_NAMESPACE, HUB)["spec"]["template"]["spec"]["containers"][0][
                "image"
            ]
        )

    check_condition(install_release(kubectl, helm, values) == "", "  installed")
    keys = kubectl.get_secret(RELEASE_NAMESPACE, KEYS)
    shared = {field: keys[field] for field in ("key", "hub-token")} | JUDGE
    check_condition(len(set(keys.values())) == 3, "  a key and two tokens are generated")
    check_condition(
        kubectl.get_secret(SHOP, SIDECAR_RESOURCE) == shared,
        "  a listed namespace has all but the admin token",
    )
    check_condition(not kubectl.get_secret(SEARCH, SIDECAR_RESOURCE), "  another has nothing")
    check_condition(
        not is_authorized(kubectl, "create", "secrets", SHOP),
        "  the Job's permissions are revoked after it completes",
    )
    for name in HUB, "deployment/modeltap-proxy":
        check_condition(
            not kubectl.create_pod(
                RELEASE_NAMESPACE, kubectl.get(RELEASE_NAMESPACE, name)
            ).returncode,
            f"  {name} is admitted",
        )

    changes = {"namespaces": [SHOP, SEARCH], "analysis": False, "image": "modeltap:next"}
    check_condition(install_release(kubectl, helm, values | changes) == "", "  upgraded")
    check_condition(
        "analysis: false" in get_sidecar_settings() and get_hub_image() == "modeltap:next",
        "  in effect",
    )
    check_condition(kubectl.get_secret(RELEASE_NAMESPACE, KEYS) == keys, "  the keys are unchanged")
    check_condition(
        kubectl.get_secret(SHOP, SIDECAR_RESOURCE)
        == kubectl.get_secret(SEARCH, SIDECAR_RESOURCE)
        == shared,
        "  and reach both",
    )
    helm("rollback", "modeltap", 1)
    check_condition(
        "analysis" not in get_sidecar_settings() and get_hub_image() == values["image"],
        "  rolled back",
    )
    check_condition(
        kubectl.get_secret(RELEASE_NAMESPACE, KEYS) == keys, "  the keys are still unchanged"
    )


def check_workload(kubectl: Cluster, upstream: str, hub_port: int) -> None:
    port, admin_port, hub_admin_port = find_free_port(), find_free_port(), find_free_port()
    flags = f"--upstream=openai={upstream}", f"--port={port}", f"--admin-port={admin_port}"
    kubectl(
        "apply",
        "-n",
        SHOP,
        "-f-",
        manifest=inject_sidecar(build_deployment({}, RESTRICTED), *flags),
    )
    stored = kubectl.get(SHOP, "deployment/shop")
    check_condition(
        not kubectl.create_pod(SHOP, stored).returncode,
        "  an injected Deployment's pod is admitted",
    )
    admission_error = kubectl.create_pod(SHOP, build_deployment({})).stderr
    check_condition(
        "violates PodSecurity" in admission_error,
        "  where a pod with no security context is refused",
    )

    for name in "modeltap", "modeltap-hub", "modeltap-admin":  # these create service-link variables
        kubectl("create", "service", "clusterip", name, "--tcp=80", "-n", SHOP)
    hub, pod = (
        kubectl.get(RELEASE_NAMESPACE, HUB)["spec"]["template"]["spec"],
        stored["spec"]["template"]["spec"],
    )
    hub_admin, admin = f"http://127.0.0.1:{hub_admin_port}", f"http://{POD_IP}:{admin_port}"
    with ExitStack() as stack:
        argv, env = kubectl.build_local_command(RELEASE_NAMESPACE, hub, hub["containers"][0])
        argv += ["--host=127.0.0.1", f"--port={hub_port}", "--grpc-port=0"]
        argv += ["--admin-host=127.0.0.1", f"--admin-port={hub_admin_port}"]
        stack.enter_context(
            run_process(argv, kubectl.directory / "hub.log", f"{hub_admin}/readyz", env)
        )
        (sidecar,) = pod["initContainers"]
        argv, env = kubectl.build_local_command(SHOP, pod, sidecar)
        ready = admin + sidecar["startupProbe"]["httpGet"]["path"]
        log = kubectl.directory / "sidecar.log"
        process = stack.enter_context(run_process(argv, log, ready, env))
        (base_url,) = (variable["value"] for variable in pod["containers"][0]["env"])
        check_condition(
            send_chat_request(base_url) == ANSWER,
            "  its sidecar, beside Services named modeltap, relays",
        )
        check_condition(is_closed(f"http://{POD_IP}:{port}"), "  but not on the pod's address")
        check_condition(
            "modeltap_open_calls" in fetch_text(f"{admin}/metrics"), "  where it can be scraped"
        )
        check_condition(
            "cannot fetch pins" not in log.read_text(), "  it fetches the hub's pins with its token"
        )
        process.terminate()
        check_condition(process.wait(30) == 0, "  it exits with 0, which a Job needs to complete")
        (stream,) = wait_until(
            "a stream", lambda: json.loads(fetch_text(f"{hub_admin}/api/streams"))
        )
        check_condition(
            stream["service"] == stream["environment"] == "shop", "  the hub has received the call"
        )

        def get_canaries() -> list[dict]:
            return list(json.loads(fetch_text(f"{hub_admin}/api/canaries")))

        (canary,) = wait_until(
            "a canary run", lambda: [c for c in get_canaries() if c["last_run"]], 120
        )
        check_condition(
            canary["name"] == "desk" and not canary["problem"], "  and has run the chart's suite"
        )
        check_condition(f"Bearer {CANARY_KEY}" in Provider.keys, "  with the key from its Secret")


def is_closed(url: str) -> bool:
    try:
        fetch_text(url)
    except OSError as error:
        return isinstance(getattr(error, "reason", None), ConnectionRefusedError)
    return False


def check_existing_secret(kubectl: Cluster, helm: Helm, values: dict) -> None:
    values = values | {"keys": {"existingSecret": "ours"}}
    check_condition(
        "no Secret ours" in install_release(kubectl, helm, values),
        "  a missing existingSecret fails",
    )
    secret_data = {field: field * 8 for field in ("key", "hub-token", "admin-token")}
    literals = (f"--from-literal={field}={value}" for field, value in secret_data.items())
    kubectl("create", "secret", "generic", "ours", "-n", RELEASE_NAMESPACE, *literals)
    check_condition(install_release(kubectl, helm, values) == "", "  an existing Secret is used")
    del secret_data["admin-token"]
    check_condition(
        kubectl.get_secret(SHOP, SIDECAR_RESOURCE) == secret_data | JUDGE,
        "  and reaches the sidecars",
    )


def check_helm_version(major: int, directory: Path) -> None:
    directory.mkdir()
    hub_port = find_free_port()
    values = FULL_VALUES | {"namespaces": [SHOP], "monitoring": {}}  # the operator is not installed
    hub_url = f"http://127.0.0.1:{hub_port}"  # nor is DNS
    values["sidecar"] = {"settings": {"hub": hub_url, "pins_url": hub_url}}
    with run_cluster(directory) as kubectl, serve_provider() as upstream:
        values["subscription"] = values["subscription"] | {"url": upstream}
        suite = SUITE + f"endpoint: {upstream}\nkey_env: DESK_KEY\n"  # the hub runs this suite
        values["canaries"] = values["canaries"] | {"suites": {"desk": suite}}
        helm = Helm(major, directory, f"--kubeconfig={kubectl.kubeconfig}")
        print(f"{helm.name}, in restricted namespaces:")
        for name in RELEASE_NAMESPACE, SHOP, SEARCH, UNLISTED:
            kubectl.create_restricted_namespace(name)
        literal = f"--from-literal=judge-key={JUDGE['judge-key']}"
        kubectl(
            "create",
            "secret",
            "generic",
            values["guard"]["secret"],
            "-n",
            RELEASE_NAMESPACE,
            literal,
        )
        literal = f"--from-literal=DESK_KEY={CANARY_KEY}"
        kubectl(
            "create",
            "secret",
            "generic",
            values["canaries"]["secret"],
            "-n",
            RELEASE_NAMESPACE,
            literal,
        )
        Provider.keys.clear()
        check_lifecycle(kubectl, helm, values)
        check_workload(kubectl, upstream, hub_port)
        check_existing_secret(kubectl, helm, values)
        helm("uninstall", "modeltap")
        required_resources = (
            f"secret/{SIDECAR_RESOURCE}",
            f"configmap/{SIDECAR_RESOURCE}",
            f"configmap/{SIDECAR_RESOURCE}-files",
        )
        are_retained = all(kubectl.get(SHOP, name) for name in required_resources)
        check_condition(
            are_retained and not kubectl.get(RELEASE_NAMESPACE, HUB),
            "  uninstalled, and applications can still start",
        )


def main() -> None:
    directory = create_output_directory("e2e-kubernetes")
    for major in 3, 4:
        check_helm_version(major, directory / f"helm{major}")


if __name__ == "__main__":
    main()
