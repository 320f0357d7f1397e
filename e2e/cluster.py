"""A real Kubernetes API server on loopback, and a minimal emulation of the kubelet."""

import base64
import json
import re
import secrets
import subprocess
import sys
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from e2e.components import (
    find_free_port,
    install_conda_program,
    run_process,
    wait_until_ready,
)

POD_IP = "127.0.0.2"  # a loopback address on which the relay does not listen


class Cluster:
    def __init__(self, directory: Path, port: int) -> None:
        self.directory, self.port, self.kubeconfig = directory, port, directory / "kubeconfig"
        self._kubectl = [
            install_conda_program("kubectl", "kubernetes-client"),
            f"--kubeconfig={self.kubeconfig}",
        ]
        self._kubectl.append(f"--cache-dir={directory}/kubectl")

    def run_unchecked(self, *arguments: str, manifest: object = None) -> Any:
        text = json.dumps(manifest) if manifest else ""
        command = [*self._kubectl, *arguments]
        return subprocess.run(command, input=text, capture_output=True, text=True)

    def __call__(self, *arguments: str, manifest: object = None) -> str:
        result = self.run_unchecked(*arguments, manifest=manifest)
        if result.returncode:
            raise SystemExit(f"FAIL: kubectl {' '.join(arguments)}\n{result.stderr}")
        return str(result.stdout)

    def get(self, namespace: str, resource: str) -> Any:
        return json.loads(
            self("get", "-n", namespace, resource, "-ojson", "--ignore-not-found") or "{}"
        )

    def get_secret(self, namespace: str, name: str) -> dict[str, str]:
        data = self.get(namespace, f"secret/{name}").get("data", {})
        return {field: base64.b64decode(value).decode() for field, value in data.items()}

    def get_config_map(self, namespace: str, name: str) -> dict[str, str]:
        return dict(self.get(namespace, f"configmap/{name}").get("data", {}))

    def create_restricted_namespace(self, name: str) -> None:
        labels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        metadata = {"name": name, "labels": labels}
        self(
            "create",
            "-f-",
            manifest={"apiVersion": "v1", "kind": "Namespace", "metadata": metadata},
        )
        self("create", "serviceaccount", "default", "-n", name)  # normally created by a controller

    def create_pod(self, namespace: str, workload: dict) -> Any:
        """Create the pod that the controller of `workload` would create."""
        spec = dict(workload["spec"]["template"]["spec"])
        claims = [c["metadata"]["name"] for c in workload["spec"].get("volumeClaimTemplates", [])]
        volumes = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]
        spec["volumes"] = spec.get("volumes", []) + volumes
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"generateName": "pod-"},
            "spec": spec,
        }
        return self.run_unchecked("create", "-n", namespace, "-f-", manifest=pod)

    def build_local_command(
        self, namespace: str, pod: dict, container: dict
    ) -> tuple[list[str], dict]:
        """Return the argv and environment that run `container` locally, with volumes on disk."""
        env = self._get_service_links(namespace) if pod.get("enableServiceLinks", True) else {}
        env |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(self.port)}
        for source in container.get("envFrom", []):
            match source:
                case {"secretRef": {"name": name}}:
                    env |= self.get_secret(namespace, name)
                case {"configMapRef": {"name": name}}:
                    env |= self.get_config_map(namespace, name)
        mounts = self._create_mounts(namespace, pod, container)

        def expand_locally(text: str) -> str:
            for path, directory in mounts.items():
                text = text.replace(path, str(directory))
            return re.sub(r"\$\((\w+)\)", lambda name: env.get(name[1], name[0]), text)

        fields = {"status.podIP": POD_IP, "metadata.namespace": namespace}
        for variable in container["env"]:
            match variable.get("valueFrom"):
                case {"secretKeyRef": reference} | {"configMapKeyRef": reference} as source:
                    read_data = self.get_secret if "secretKeyRef" in source else self.get_config_map
                    data, key = read_data(namespace, reference["name"]), reference["key"]
                    if key in data or not reference.get("optional"):
                        env[variable["name"]] = data[key]
                case {"fieldRef": {"fieldPath": path}}:
                    env[variable["name"]] = fields[path]
                case _:
                    env[variable["name"]] = expand_locally(variable["value"])
        program, *arguments = container.get("command", ["modeltap"]) + container.get("args", [])
        return [str(Path(sys.executable).with_name(program)), *map(expand_locally, arguments)], env

    def _create_mounts(self, namespace: str, pod: dict, container: dict) -> dict[str, Path]:
        maps = {
            v["name"]: v["configMap"]["name"] for v in pod.get("volumes", []) if "configMap" in v
        }
        contents = {
            mount["mountPath"]: self.get_config_map(namespace, maps[mount["name"]])
            if mount["name"] in maps
            else {}
            for mount in container.get("volumeMounts", [])
            if mount["mountPath"] != "/tmp"
        }
        if account := pod.get("serviceAccountName"):
            contents["/var/run/secrets/kubernetes.io/serviceaccount"] = {
                "token": self("create", "token", account, "-n", namespace),
                "ca.crt": (self.directory / "ca.crt").read_text(),
            }
        directories = {path: self.directory / "volumes" / secrets.token_hex(4) for path in contents}
        for path, files in contents.items():
            directories[path].mkdir(parents=True)
            for name, text in files.items():
                (directories[path] / name).write_text(text)
        return directories

    def _get_service_links(self, namespace: str) -> dict[str, str]:
        """Return the variables that Kubernetes sets for each Service in `namespace`."""
        env = {}
        for service in self.get(namespace, "services")["items"]:
            name, ip = (
                service["metadata"]["name"].upper().replace("-", "_"),
                service["spec"]["clusterIP"],
            )
            for port in service["spec"]["ports"]:
                number, label = port["port"], port["name"].upper().replace("-", "_")
                url, link = f"tcp://{ip}:{number}", f"{name}_PORT_{number}_TCP"
                env |= {f"{name}_SERVICE_HOST": ip, f"{name}_PORT": url, link: url}
                env |= {f"{link}_PROTO": "tcp", f"{link}_ADDR": ip, f"{link}_PORT": str(number)}
                env[f"{name}_SERVICE_PORT"] = env[f"{name}_SERVICE_PORT_{label}"] = str(number)
        return env


@contextmanager
def run_cluster(directory: Path) -> Generator[Cluster]:
    port, token = find_free_port(), secrets.token_hex(16)
    _write_credentials(directory, port, token)
    clients, peers = (f"http://127.0.0.1:{find_free_port()}" for _ in range(2))
    etcd = [
        install_conda_program("etcd", "etcd"),
        f"--data-dir={directory}/etcd",
        "--unsafe-no-fsync",
    ]
    etcd += [f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"]
    etcd += [f"--listen-peer-urls={peers}"]
    server = [
        install_conda_program("kube-apiserver", "kubernetes-server"),
        f"--etcd-servers={clients}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={port}",
        f"--tls-cert-file={directory}/server.pem",
        f"--tls-private-key-file={directory}/server.pem",
        f"--token-auth-file={directory}/tokens.csv",
        "--authorization-mode=RBAC",
        f"--service-account-issuer=https://127.0.0.1:{port}",
        f"--service-account-key-file={directory}/accounts.key",
        f"--service-account-signing-key-file={directory}/accounts.key",
        "--service-cluster-ip-range=10.96.0.0/24",
        "--endpoint-reconciler-type=none",
    ]
    with (
        run_process(etcd, directory / "etcd.log", f"{clients}/health"),
        run_process(server, log := directory / "api.log") as process,
    ):
        kubectl = Cluster(directory, port)
        wait_until_ready(
            process, log, lambda: not kubectl.run_unchecked("get", "--raw=/readyz").returncode
        )
        yield kubectl


def _write_credentials(directory: Path, port: int, token: str) -> None:
    authority = trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca.crt")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        directory / "server.pem"
    )
    pem = (
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.NoEncryption(),
    )
    (directory / "accounts.key").write_bytes(
        rsa.generate_private_key(65537, 2048).private_bytes(*pem)
    )
    (directory / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": f"{directory}/ca.crt"}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "e2e", "cluster": server}],
        "users": [{"name": "e2e", "user": {"token": token}}],
        "contexts": [{"name": "e2e", "context": {"cluster": "e2e", "user": "e2e"}}],
        "current-context": "e2e",
    }
    (directory / "kubeconfig").touch(0o600)
    (directory / "kubeconfig").write_text(json.dumps(config))
