"""Injects the sidecar into a set of manifest files. An error in one file changes none."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from modeltap.inject import workload
from modeltap.inject.options import Options
from modeltap.inject.pods import POD_PATHS, Resource, iter_resources
from modeltap.inject.splicing import Edit, ManifestText
from modeltap.records.errors import InputError


class Injection:
    """`texts` maps each file name to its new text. `notes` has one line per workload."""

    def __init__(self, files: Mapping[str, str], options: Options) -> None:
        self.texts: dict[str, str] = {}
        self.notes: list[str] = []
        self._options = options
        self._containers: set[str] = set()
        self._sources: dict[str, dict[tuple[str, str], set[str]]] = defaultdict(dict)
        parsed = {}
        for name, text in files.items():
            with _prefix_errors(name):
                parsed[name] = ManifestText(text)
                for resource in iter_resources(parsed[name].values):
                    self._record_env_source(resource)
        for name, file in parsed.items():
            with _prefix_errors(name):
                workloads = (
                    resource for resource in iter_resources(file.values) if resource.pod_path
                )
                self.texts[name] = file.apply_edits(
                    [e for w in workloads for e in self._plan_edits(w)]
                )
        if not self._containers:
            kinds = ", ".join(kind for _, kind in POD_PATHS)
            raise InputError(f"found no workload in {', '.join(files)}: the kinds are {kinds}")
        if missing := sorted(set(options.containers) - self._containers):
            raise InputError(f"no workload has a container named {missing[0]}")

    def _record_env_source(self, resource: Resource) -> None:
        if resource.api_version == "v1" and resource.kind in {"ConfigMap", "Secret"}:
            parts = resource.body.get("data"), resource.body.get("stringData")
            # An empty resource is probably populated by a controller, so its keys are unknown.
            if keys := {key for part in parts if isinstance(part, dict) for key in part}:
                sources = self._sources[resource.metadata.namespace]
                sources.setdefault((resource.kind, resource.name), set()).update(keys)

    def _plan_edits(self, resource: Resource) -> list[Edit]:
        title = f"{resource.kind} {resource.name}"
        with _prefix_errors(title):
            pod, path = resource.parse_pod(), (*resource.path, *(resource.pod_path or ()))
            sources = self._sources[resource.metadata.namespace]
            change = workload.plan_change(pod, path, resource.name, self._options, sources)
        self._containers.update(container.name for container in pod.containers)
        if change:
            self.notes.append(f"{title} {change.note}")
        return change.edits if change else []


@contextmanager
def _prefix_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix}: {error}") from None
