"""The fields of Kubernetes resources that injection reads."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from modeltap.inject.splicing import NodePath
from modeltap.records.errors import InputError

TEMPLATE = ("spec", "template", "spec")
POD_PATHS = {
    ("v1", "Pod"): ("spec",),
    ("apps/v1", "Deployment"): TEMPLATE,
    ("apps/v1", "StatefulSet"): TEMPLATE,
    ("apps/v1", "DaemonSet"): TEMPLATE,
    ("apps/v1", "ReplicaSet"): TEMPLATE,
    ("batch/v1", "Job"): TEMPLATE,
    ("batch/v1", "CronJob"): ("spec", "jobTemplate", *TEMPLATE),
}


class KubernetesStruct(Struct, rename="camel"):
    pass


class Named(KubernetesStruct):
    name: str = ""


class Variable(KubernetesStruct):
    name: str
    value: str = ""
    value_from: dict[str, Any] | None = None


class EnvFrom(KubernetesStruct):
    prefix: str = ""
    config_map_ref: Named | None = None
    secret_ref: Named | None = None


class Port(Named):
    container_port: int = 0


class Mount(Named):
    mount_path: str = ""


class Probe(KubernetesStruct):
    http_get: dict[str, Any] = {}
    tcp_socket: dict[str, Any] = {}
    grpc: dict[str, Any] = {}


class Container(Named):
    image: str = ""
    command: list[str] = []
    args: list[str] = []
    env: list[Variable] = []
    env_from: list[EnvFrom] = []
    ports: list[Port] = []
    volume_mounts: list[Mount] = []
    startup_probe: Probe | None = None
    readiness_probe: Probe | None = None
    liveness_probe: Probe | None = None

    def get_env_values(self) -> dict[str, str]:
        """Return the literal values. The last duplicate wins, as in Kubernetes."""
        return {variable.name: variable.value for variable in self.env}


class Pod(KubernetesStruct):
    containers: list[Container]
    init_containers: list[Container] = []
    volumes: list[Named] = []
    host_network: str = "false"
    os: Named | None = None
    node_selector: dict[str, str] = {}
    security_context: dict[str, Any] = {}
    termination_grace_period_seconds: int = 30


class Metadata(Named):
    generate_name: str = ""
    namespace: str = ""


class Resource(NamedTuple):
    path: NodePath
    api_version: str
    kind: str
    body: dict[str, Any]

    @property
    def metadata(self) -> Metadata:
        return _convert_struct(self.body.get("metadata") or {}, Metadata)

    @property
    def name(self) -> str:
        return self.metadata.name or self.metadata.generate_name.rstrip("-")

    @property
    def pod_path(self) -> tuple[str, ...] | None:
        return POD_PATHS.get((self.api_version, self.kind))

    def parse_pod(self) -> Pod:
        value: Any = self.body
        for key in self.pod_path or ():
            value = value.get(key) if isinstance(value, dict) else None
        if not value:
            raise InputError(f"missing field {'.'.join(self.pod_path or ())}")
        return _convert_struct(value, Pod)


def iter_resources(values: list[Any], path: NodePath = ()) -> Iterator[Resource]:
    for index, body in enumerate(values):
        if isinstance(body, dict):
            kind = str(body.get("kind"))
            if kind.endswith("List") and isinstance(body.get("items"), list):
                yield from iter_resources(body["items"], (*path, index, "items"))
            else:
                yield Resource((*path, index), str(body.get("apiVersion")), kind, body)


def _convert_struct[T](value: Any, struct_type: type[T]) -> T:
    try:
        return msgspec.convert(_strip_nulls(value), struct_type, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"malformed resource: {error}") from None


def _strip_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strip_nulls(v) for key, v in value.items() if v is not None}
    return [*map(_strip_nulls, value)] if isinstance(value, list) else value
