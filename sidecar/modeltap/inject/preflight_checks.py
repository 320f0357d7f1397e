"""Checks that reject a workload whose calls the sidecar could break or misroute."""

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from modeltap.config.base_urls import SDKS
from modeltap.inject import sidecar
from modeltap.inject.options import Options
from modeltap.inject.pods import Container, Named, Pod
from modeltap.receivers.proxy.intercept import trust

# The keys of the input's ConfigMaps and Secrets in one namespace, by kind and name.
type EnvSources = Mapping[tuple[str, str], set[str]]

BASE_URLS = {sdk.variable: sdk.upstream for sdk in SDKS}
PROXY_VARIABLES = {
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "ALL_PROXY",
    "https_proxy",
    "http_proxy",
    "all_proxy",
}
NO_PROXY = {"NO_PROXY", "no_proxy"}
CA_VARIABLES = {"SSL_CERT_DIR", *trust.BUNDLE_VARIABLES}
TRUST_STORE = re.compile(r"/(etc/(ssl|pki)|usr/(local/)?share/ca-certificates)(/|$)")
OTEL_EXPORTER_PORT = 9464


def check_pod(pod: Pod, options: Options) -> Iterator[str]:
    if pod.host_network.lower() in {"true", "yes", "on", "y"}:
        yield "hostNetwork is set, which would expose the relay to the whole node"
    if "windows" in {pod.os and pod.os.name, pod.node_selector.get("kubernetes.io/os")}:
        yield "the sidecar does not support Windows pods"
    if any(existing.name == sidecar.NAME for existing in (*pod.containers, *pod.init_containers)):
        yield f"the pod has another container named {sidecar.NAME}"
    for sidecar_volume in sidecar.build_volumes(options.settings):
        if any(volume.name == sidecar_volume["name"] for volume in pod.volumes):
            yield f"the pod has another volume named {sidecar_volume['name']}"
    sidecar_ports = {"--port": options.settings.port, "--admin-port": options.settings.admin_port}
    for container in (*pod.containers, *pod.init_containers):
        for flag, port in sidecar_ports.items():
            if str(port) in _collect_ports(container):
                yield f"container {container.name} uses port {port}: choose another with {flag}"
        if any(port.name == sidecar.ADMIN_PORT_NAME for port in container.ports):
            yield f"container {container.name} has a port named {sidecar.ADMIN_PORT_NAME}"


def _collect_ports(container: Container) -> set[str]:
    """Collect declared ports and, as declaration is optional, those in probes and variables."""
    ports = {str(port.container_port) for port in container.ports}
    probes = container.startup_probe, container.readiness_probe, container.liveness_probe
    for probe in filter(None, probes):
        ports.add(str((probe.http_get or probe.tcp_socket or probe.grpc).get("port")))
    env = container.get_env_values()
    if "prometheus" in env.get("OTEL_METRICS_EXPORTER", ""):
        ports.add(env.get("OTEL_EXPORTER_PROMETHEUS_PORT") or str(OTEL_EXPORTER_PORT))
    for value in env.values():
        ports.update(re.findall(r"(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\]):(\d+)", value))
    return ports


def check_container(container: Container, options: Options, sources: EnvSources) -> Iterator[str]:
    yield from _check_base_urls(container, options)
    yield from _check_egress(container, options)
    for source in container.env_from:
        kind = "Secret" if source.secret_ref else "ConfigMap"
        name = (source.secret_ref or source.config_map_ref or Named()).name
        if name in options.disregard:
            continue
        keys = sources.get((kind, name))
        conflicts = sorted(
            variable
            for variable in {*BASE_URLS, *PROXY_VARIABLES, *CA_VARIABLES}
            - container.get_env_values().keys()
            if variable.startswith(source.prefix)
            and (keys is None or variable.removeprefix(source.prefix) in keys)
        )
        if conflicts and keys is None:
            yield (
                f"envFrom {kind} {name} might hold a base URL, a proxy or a CA: "
                f"add it to the input, or if it holds none pass --disregard {name}"
            )
        elif conflicts:
            yield f"envFrom {kind} {name} sets {conflicts[0]}: set that in the container's env"


def _check_base_urls(container: Container, options: Options) -> Iterator[str]:
    names = [variable.name for variable in container.env]
    edited = {*BASE_URLS, *(NO_PROXY if PROXY_VARIABLES.intersection(names) else ())}
    if options.settings.intercept:
        edited = {*BASE_URLS, *trust.PROXY_VARIABLES, *trust.BUNDLE_VARIABLES}
    for variable in container.env:
        if variable.name not in edited:
            continue
        if variable.value_from:
            yield f"{variable.name} has a valueFrom, which cannot be read here: write its value"
        elif "$(" in variable.value and variable.name in BASE_URLS:
            yield f"{variable.name} uses $(...), which cannot be read here: write its value"
        elif names.count(variable.name) > 1:
            yield f"{variable.name} is set twice: keep one"
    for name in BASE_URLS:
        if name not in options.disregard and name in " ".join(container.command + container.args):
            yield f"command mentions {name}: if it is not set there, pass --disregard {name}"
    for mount in container.volume_mounts:
        is_env_file = PurePosixPath(mount.mount_path).name.startswith(".env")
        if is_env_file and mount.name not in options.disregard:
            yield (
                f"{mount.mount_path} might hold a base URL: "
                f"if it holds none, pass --disregard {mount.name}"
            )


def _check_egress(container: Container, options: Options) -> Iterator[str]:
    """The sidecar opens the upstream connections, so it needs the container's proxy and CAs."""
    requirements = {
        variable.name: f"{variable.name} is set"
        for variable in container.env
        if variable.name in PROXY_VARIABLES | CA_VARIABLES
        and (variable.value or variable.value_from)
    }
    for mount in container.volume_mounts:
        if TRUST_STORE.match(mount.mount_path):
            requirements[mount.name] = f"certificates are mounted at {mount.mount_path}"
    if unmet := [name for name in requirements if name not in options.disregard]:
        yield (
            f"{requirements[unmet[0]]}, and the sidecar would need the same: put it in the chart's "
            f"`sidecar` values, then pass {' '.join(f'--disregard {name}' for name in unmet)}"
        )
