"""Plans the edits that add the sidecar to one workload."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from urllib.parse import unquote

from yarl import URL

from modeltap.config import base_urls
from modeltap.inject import preflight_checks, sidecar
from modeltap.inject.options import Options
from modeltap.inject.pods import Container, Pod
from modeltap.inject.splicing import Edit, NodePath
from modeltap.receivers.proxy.intercept import trust
from modeltap.records.errors import InputError

ENVIRONMENT = re.compile(r"(?:^|,)\s*deployment\.environment(?:\.name)?=([^,]*)")


class WorkloadChange(NamedTuple):
    edits: list[Edit]
    note: str


def plan_change(
    pod: Pod, path: NodePath, name: str, options: Options, sources: preflight_checks.EnvSources
) -> WorkloadChange | None:
    """Return None if `options.containers` selects no container of the pod."""
    selected = {
        (*path, "containers", index): container
        for index, container in enumerate(pod.containers)
        if not options.containers or container.name in options.containers
    }
    if not selected:
        return None
    for index, container in enumerate(pod.init_containers):
        ports = [port.name for port in container.ports]
        if container.name == sidecar.NAME and sidecar.ADMIN_PORT_NAME in ports:
            if options.settings.intercept and "--intercept" not in container.args:
                raise InputError("its sidecar does not intercept: start from a manifest without it")
            if container.image == options.image:
                return WorkloadChange([], "has the sidecar already, and is left as it is")
            edit = Edit((*path, "initContainers", index), "image", options.image)
            return WorkloadChange([edit], "has the sidecar already, so only its image is changed")
    for reason in preflight_checks.check_pod(pod, options):
        raise InputError(reason)

    relay_url = URL.build(scheme="http", host=sidecar.LOOPBACK, port=options.settings.port)
    edits: list[Edit] = []
    upstreams: dict[str, URL] = {}
    owners: dict[str, str] = {}
    assumed: set[str] = set()
    for container_path, container in selected.items():
        for reason in preflight_checks.check_container(container, options, sources):
            raise InputError(f"container {container.name}: {reason}")
        env = container.get_env_values()
        urls, paths = base_urls.plan_upstreams(options.settings, env)
        if not options.settings.upstream:  # omit providers that no variable refers to
            urls = {used: urls[used] for used in (preflight_checks.BASE_URLS[v] for v in paths)}
            assumed.update(variable for variable in paths if not env.get(variable, "").strip())
        for upstream, url in urls.items():
            owner = owners.setdefault(upstream, container.name)
            if upstreams.setdefault(upstream, url) != url:
                raise InputError(
                    f"containers {owner} and {container.name} have different base URLs for "
                    f"{upstream}: select those that call models with --container"
                )
        if options.settings.intercept:
            edits += _build_env_edits(
                container,
                container_path,
                env | trust.build_environment(relay_url, sidecar.TRUST_DIRECTORY),
            )
            edits.append(
                Edit(container_path, "volumeMounts", [sidecar.TRUST_MOUNT | {"readOnly": True}])
            )
        else:
            edits += _build_env_edits(
                container, container_path, base_urls.build_sdk_environment(relay_url, paths, env)
            )

    env = next(iter(selected.values())).get_env_values()
    service = options.service or _get_literal_value(env.get("OTEL_SERVICE_NAME", "")) or name
    environment_match = ENVIRONMENT.search(env.get("OTEL_RESOURCE_ATTRIBUTES", ""))
    environment = options.environment or _get_literal_value(
        unquote(environment_match[1].strip()) if environment_match else ""
    )
    sidecar_container = sidecar.build_container(pod, options, upstreams, service, environment)
    edits.append(Edit(path, "initContainers", [sidecar_container]))
    edits.append(Edit(path, "volumes", sidecar.build_volumes(options.settings)))
    if options.settings.intercept:
        note = "is intercepted; if its image has a private CA or a proxy, give sidecars the same"
        return WorkloadChange(edits, note)
    note = f"relays to {', '.join(sorted({str(url.origin()) for url in upstreams.values()}))}"
    if assumed:
        note += f"; if its image sets {' or '.join(sorted(assumed))}, pass that URL with --upstream"
    return WorkloadChange(edits, note)


def _build_env_edits(
    container: Container, path: NodePath, target_env: Mapping[str, str]
) -> Iterator[Edit]:
    env = container.get_env_values()
    for index, variable in enumerate(container.env):
        if target_env[variable.name] != env[variable.name]:
            yield Edit((*path, "env", index), "value", target_env[variable.name])
    if new := [{"name": name, "value": target_env[name]} for name in target_env if name not in env]:
        yield Edit(path, "env", new)


def _get_literal_value(value: str) -> str:
    """Return "" if `value` has a $(VAR) reference, which the sidecar cannot resolve."""
    return "" if "$(" in value else value
