"""`make e2e-chart`: the charts lint, render and validate under Helm 3 and 4. No cluster is used."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import yaml

from e2e.components import (
    CACHE,
    ROOT,
    check_condition,
    create_output_directory,
    install_conda_package,
    install_debian_program,
)
from modeltap.cli.commands.board import board
from modeltap.config import settings
from modeltap.config.base_urls import SDKS
from modeltap.extensions.pins.file import read_pins

CHART = ROOT / "helm/modeltap"
IMAGE = "modeltap:test"
MINIMAL_VALUES = {"image": IMAGE}
EXTRAS = {
    "env": [{"name": "EXTRA", "value": "1"}],
    "volumes": [{"name": "extra", "emptyDir": {}}],
    "volumeMounts": [{"name": "extra", "mountPath": "/extra"}],
    "podLabels": {"team": "platform"},
}
GUARD = {"judge": {"api": "openai", "model": "m"}, "routes": {"billing": {"task": "Billing"}}}
MONITORS = {"serviceMonitor": True, "podMonitor": True, "prometheusRule": True}
SUITE = "api: openai\nmodel: m\ncases:\n- {id: a, prompt: 'Är {{ det }} <så>? 🙂'}\n"
FULL_VALUES = MINIMAL_VALUES | {
    "namespaces": ["shop", "123"],
    "pins": {"gpt-4.1": "gpt-4.1-2025-04-14", "a": {"snapshot": "a-1", "retires": "2099-06-30"}},
    "canaries": {"suites": {"desk": SUITE}, "secret": "canary-keys"},
    "hub": {"settings": {"max_streams": 2000}, "storage": {"className": "fast"}, **EXTRAS},
    "guard": {"secret": "judge"},
    "subscription": {"url": "https://board.test", "pseudonyms": ["0123456789", "ab"]},
    "sidecar": {
        "settings": {"phrases": {"hedges": ["kanske"]}, "guard": GUARD},
        "env": {"NO_PROXY": ".svc"},
    },
    "proxy": {"enabled": True, "upstreams": {"local": "http://127.0.0.1:8000"}, **EXTRAS},
    "monitoring": {**MONITORS, "labels": {"release": "prometheus"}},
    "dashboards": {"enabled": True},
    "board": {"enabled": True, "url": "https://board.test", "graceHours": 1.5},
    "networkPolicy": {"enabled": True, "scrapers": [{"namespaceSelector": {}}]},
}
INGRESS_VALUES = {
    "externalUrl": "https://modeltap.test/",
    "readTokenSecret": "reader",
    "ingress": {"enabled": True, "className": "nginx", "tlsSecret": "certificate"},
}
LINK_VALUES = INGRESS_VALUES | {
    "notify": {"secret": "destinations"},
    "monitoring": MONITORS | {"runbookUrl": "https://wiki.test/runbooks"},
}
INVALID_VALUES = {
    "readTokenSecret is required": INGRESS_VALUES | {"readTokenSecret": ""},
    "externalUrl is required": INGRESS_VALUES | {"externalUrl": ""},
    "cannot have a path": INGRESS_VALUES | {"externalUrl": "https://modeltap.test/page"},
    "notify": {"hub": {"settings": {"notify": ["https://hooks.test"]}}},
    "image is required": {"image": ""},
    "namspaces": {"namspaces": ["shop"]},
    "sise": {"hub": {"storage": {"sise": "1Gi"}}},
    "analysis": {"analysis": "false"},
    "admin_token": {"sidecar": {"settings": {"admin_token": "x" * 16}}},
    "intercept": {"sidecar": {"settings": {"intercept": True}}},
    "MODELTAP_KEY": {"sidecar": {"env": {"MODELTAP_KEY": "x" * 16}}},
    "retire": {"pins": {"a": {"snapshot": "a-1", "retire": "2099-06-30"}}},
    "pins_file": {"sidecar": {"settings": {"pins_file": "/elsewhere"}}},
    "guard.secret": {"sidecar": {"settings": {"guard": GUARD}}},
    "a namespace of its own": {"namespaces": ["modeltap"]},
    "existingSecret is required": {"keys": {"job": False}},
    "board.url": {"board": {"enabled": True}},
    "scrapers": {"monitoring": MONITORS, "networkPolicy": {"enabled": True}},
}


class Helm:
    def __init__(self, major: int, directory: Path, *flags: str) -> None:
        self.name, self._directory = f"Helm {major}", directory
        # Each major version has its own prefix, since the `helm` on PATH could be either.
        prefix = install_conda_package(f"kubernetes-helm={major}", CACHE / f"helm{major}")
        self._program = [str(prefix / "bin/helm"), *flags]

    def build_command(self, *arguments: object, values: dict | None = None) -> list[str]:
        if values is not None:
            (file := self._directory / "values.json").write_text(
                json.dumps(values, ensure_ascii=False)
            )
            arguments = (*arguments, "--values", file)
        return [*self._program, *map(str, arguments), "--namespace=modeltap"]

    def run_unchecked(self, *arguments: object, values: dict | None = None) -> Any:
        command = self.build_command(*arguments, values=values)
        return subprocess.run(command, capture_output=True, text=True)

    def __call__(self, *arguments: object, values: dict | None = None) -> str:
        result = self.run_unchecked(*arguments, values=values)
        if result.returncode:
            raise SystemExit(f"FAIL: {self.name} {arguments[0]}\n{result.stdout}{result.stderr}")
        return str(result.stdout)


def parse_manifests(manifests: str) -> list[dict]:
    return [*filter(None, yaml.load_all(manifests, yaml.CSafeLoader))]


def inject_sidecar(manifest: dict, *flags: str) -> dict:
    command = [sys.executable, "-m", "modeltap", "inject", "--image", IMAGE, *flags]
    text = subprocess.check_output(command, input=yaml.safe_dump(manifest), text=True)
    return dict(yaml.safe_load(text))


def build_deployment(env: dict[str, str], app: dict | None = None, **pod: object) -> dict:
    variables = [{"name": name, "value": value} for name, value in env.items()]
    pod["containers"] = [{"name": "app", "image": "shop:1", "env": variables, **(app or {})}]
    labels = {"app": "shop"}
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "shop"},
        "spec": spec,
    }


def check_chart(helm: Helm, directory: Path) -> list[dict]:
    for values in MINIMAL_VALUES, FULL_VALUES:
        helm("lint", "--strict", CHART, values=values)
    minimal_objects = parse_manifests(helm("template", "modeltap", CHART, values=MINIMAL_VALUES))
    check_condition(
        not any("coreos" in o["apiVersion"] for o in minimal_objects),
        f"{helm.name}: lints, needs no CRD",
    )
    for cause, values in INVALID_VALUES.items():
        result = helm.run_unchecked("template", "modeltap", CHART, values=MINIMAL_VALUES | values)
        check_condition(
            result.returncode and cause in result.stderr, f"  invalid values are rejected: {cause}"
        )

    helm("package", CHART, "--destination", directory)
    (package,) = directory.glob("modeltap-*.tgz")
    rendered = helm("template", "modeltap", CHART, values=FULL_VALUES)
    rendered_package = helm("template", "modeltap", package, values=FULL_VALUES)
    check_condition(rendered_package == rendered, "  rendering the package gives identical bytes")
    check_switches(helm, parse_manifests(rendered))
    return parse_manifests(rendered)


def check_switches(helm: Helm, default_objects: list[dict]) -> None:
    def render_objects(**values: object) -> list[dict]:
        return parse_manifests(helm("template", "modeltap", CHART, values=FULL_VALUES | values))

    def get_rule_names(objects: list[dict]) -> set[str]:
        (groups,) = (o["spec"]["groups"] for o in objects if o["kind"] == "PrometheusRule")
        return {rule.get("alert") or rule["record"] for group in groups for rule in group["rules"]}

    changed = [o for o in render_objects(pins={"a": None}) if o not in default_objects]
    kinds = [(o["kind"], o.get("data", {}).get("pins.yaml")) for o in changed]
    check_condition(kinds == [("ConfigMap", "{}\n")] * 3, "  removing pins changes only ConfigMaps")
    omitted_rules = get_rule_names(default_objects) - get_rule_names(render_objects(analysis=False))
    check_condition(omitted_rules == {"ModeltapNotWatching"}, "  analysis=false omits one alert")
    for hubs, expected in ([], ["modeltap-hub.modeltap.svc:4317"]), (["a:1", "b:1"],) * 2:
        objects = render_objects(collector={"namespace": "otel", "hubs": hubs})
        (config_map,) = (o for o in objects if o not in default_objects)
        pipeline = yaml.safe_load((ROOT / "collectors/otel/spans.yaml").read_text())
        (exporter,) = pipeline["exporters"].values()
        exporter["resolver"]["static"]["hostnames"] = expected
        check_condition(
            yaml.safe_load(config_map["data"]["spans.yaml"]) == pipeline,
            f"  the Collector's pipelines send spans to {expected}",
        )


def check_contents(objects: list[dict], directory: Path) -> None:
    def get_specs(kind: str) -> list[dict]:
        return [o.get("spec") or o["data"] for o in objects if o["kind"] == kind]

    rules = [ROOT / f"collectors/prometheus/{name}.yaml" for name in ("recording", "alerts")]
    groups = [group for file in rules for group in yaml.safe_load(file.read_text())["groups"]]
    check_condition(
        get_specs("PrometheusRule") == [{"groups": groups}], "the rules are those of collectors/"
    )
    shipped = {name: text for data in get_specs("ConfigMap") for name, text in data.items()}
    dashboards = {f"modeltap-{f.name}": f.read_text() for f in (ROOT / "dashboards").glob("*.json")}
    check_condition(
        dashboards and dashboards.items() <= shipped.items(),
        "the dashboards are those of dashboards/",
    )
    _, hub_monitor = get_specs("ServiceMonitor")
    scrapes = hub_monitor["endpoints"] + get_specs("PodMonitor")[0]["podMetricsEndpoints"]
    jobs = [scrape["relabelings"][0]["replacement"] for scrape in scrapes if scrape["honorLabels"]]
    check_condition(
        jobs == ["modeltap-hub", "modeltap-sidecar"], "monitors honour labels and set the job"
    )

    loaded = []
    for text in (data["config.yaml"] for data in get_specs("ConfigMap") if "config.yaml" in data):
        (directory / "config.yaml").write_text(text)
        loaded.append(settings.load_settings({"config": directory / "config.yaml"}, {}))
    hubs = sorted(str(item.hub) for item in loaded)
    expected = ["None", *["http://modeltap-hub.modeltap.svc:4318"] * 3]
    check_condition(
        hubs == expected, "modeltap loads each settings file, and relays have the hub's address"
    )

    (directory / "pins.yaml").write_text(shipped["pins.yaml"])
    pinned = {alias: pin.snapshot for alias, pin in read_pins(directory / "pins.yaml").items()}
    followed = {str(item.pins_file) for item in loaded if item.hub} == {"/etc/modeltap/pins.yaml"}
    check_condition(
        followed and pinned == {"gpt-4.1": "gpt-4.1-2025-04-14", "a": "a-1"},
        "modeltap loads the pins file",
    )
    (board_container,), (hub,) = (
        item["template"]["spec"]["containers"] for item in get_specs("StatefulSet")
    )
    flags = board.make_context("board", board_container["args"][1:]).params
    has_arguments = (flags["urls"], flags["grace_hours"]) == (("https://board.test",), 1.5)
    check_condition(has_arguments, "`modeltap board` reads the chart's arguments")
    has_suite_flag = "--canary=/etc/canaries/desk.yaml" in hub["args"]
    check_condition(
        has_suite_flag and shipped["desk.yaml"] == SUITE, "the hub gets its suite, unchanged"
    )
    variables = {item["name"]: item["value"] for item in hub["env"] if "_BOARD" in item["name"]}
    subscriber = settings.load_settings({}, variables)
    followed = subscriber.board, *subscriber.board_pseudonyms
    check_condition(
        followed == ("https://board.test", "0123456789", "ab"),
        "the hub gets its board subscription",
    )


def check_ingress(objects: list[dict], directory: Path) -> None:
    by_kind = {o["kind"]: o for o in objects}
    ingress = by_kind["Ingress"]
    check_condition(
        is_valid([ingress, by_kind["StatefulSet"]], directory / "ingress.yaml")
        and ingress["spec"]["tls"] == [{"hosts": ["modeltap.test"], "secretName": "certificate"}],
        "the Ingress serves the host of externalUrl with TLS",
    )
    (hub,) = by_kind["StatefulSet"]["spec"]["template"]["spec"]["containers"]
    sources = {item["name"]: item.get("value") or item["valueFrom"] for item in hub["env"]}
    (endpoint,) = by_kind["ServiceMonitor"]["spec"]["endpoints"]
    check_condition(
        sources["MODELTAP_READ_TOKEN"]["secretKeyRef"] == endpoint["authorization"]["credentials"],
        "the hub requires the read token, and Prometheus sends it",
    )
    loaded = settings.load_settings({}, {name: name * 2 for name in sources})
    check_condition(
        loaded.notify and sources["MODELTAP_NOTIFY"]["secretKeyRef"]["name"] == "destinations",
        "the hub reads its notify URLs from the Secret",
    )


def check_alert_links(objects: list[dict], directory: Path) -> None:
    """Evaluate the rendered links with promtool. `make e2e-rules` tests the other annotations."""
    (rule_file,) = (o["spec"] for o in objects if o["kind"] == "PrometheusRule")
    for rule in (r for group in rule_file["groups"] for r in group["rules"] if "alert" in r):
        rule["annotations"] = {k: v for k, v in rule["annotations"].items() if k.endswith("_url")}
    labels = {"upstream": "up", "request_model": "m"}
    series = 'modeltap_incident_open{upstream="up", request_model="m", incident="a1", kind="shape"}'
    links = {
        "runbook_url": "https://wiki.test/runbooks#modeltapshapeshifted",
        "incident_url": "https://modeltap.test/?incident=a1",
    }
    expected = {"exp_labels": labels | {"severity": "critical"}, "exp_annotations": links}
    case = {"eval_time": "3m", "alertname": "ModeltapShapeShifted", "exp_alerts": [expected]}
    test = {"input_series": [{"series": series, "values": "1x5"}], "alert_rule_test": [case]}
    (directory / "rules.json").write_text(json.dumps(rule_file))
    test_file = directory / "links.json"
    test_file.write_text(json.dumps({"rule_files": ["rules.json"], "tests": [test]}))
    promtool = install_debian_program("promtool", "prometheus")
    check_condition(
        subprocess.run([promtool, "test", "rules", test_file]).returncode == 0,
        "an incident's alert links to its runbook and its page",
    )


def build_template_cases() -> list[tuple[dict, dict]]:
    """Return pairs of named-template options and the equivalent output of `inject`."""
    all_base_urls = {sdk.variable: f"https://{sdk.upstream}.test/v1" for sdk in SDKS}
    legacy_base_urls = {"OPENAI_API_BASE": "http://gateway.test"}
    options = {"port": 9000, "adminPort": 9001, "environment": "eu west", "gracePeriodSeconds": 90}
    options["overrides"] = {"securityContext": {"runAsUser": 65532}}
    pod = {"terminationGracePeriodSeconds": 90, "securityContext": {"runAsUser": 0}}
    flags = "--port=9000", "--admin-port=9001", "--environment=eu west"
    return [
        ({}, inject_sidecar(build_deployment({}))),
        ({"baseUrls": all_base_urls}, inject_sidecar(build_deployment(all_base_urls))),
        (
            {"baseUrls": legacy_base_urls, **options},
            inject_sidecar(build_deployment(legacy_base_urls, **pod), *flags),
        ),
        (
            {"baseUrls": all_base_urls, "intercept": True, "interceptHosts": ["*.llm.test"]},
            inject_sidecar(
                build_deployment(all_base_urls), "--intercept", "--intercept-host=*.llm.test"
            ),
        ),
    ]


def check_templates(helm: Helm, directory: Path, cases: list[tuple[dict, dict]]) -> None:
    def get_injected_parts(manifest: dict) -> tuple:
        pod = manifest["spec"]["template"]["spec"]
        env = sorted(pod["containers"][0]["env"], key=lambda variable: variable["name"])
        return pod["initContainers"], pod["volumes"], env, pod["containers"][0].get("volumeMounts")

    def build_values(options: dict) -> dict:
        return {"modeltap": {"image": IMAGE, **options}}

    for name in "example", "modeltap-sidecar":
        shutil.copytree(ROOT / "helm" / name, directory / name)
    example = directory / "example"
    helm("dependency", "build", "--skip-refresh", example)
    helm("lint", "--strict", example, values=build_values({}))
    for options, expected in cases:
        (rendered,) = parse_manifests(helm("template", example, values=build_values(options)))
        check_condition(
            get_injected_parts(rendered) == get_injected_parts(expected),
            f"  the templates equal `inject`, given {[*options]}",
        )
    for cause, options in {"prot": {"prot": 1}, "URL": {"baseUrls": {"URL": "http://a"}}}.items():
        result = helm.run_unchecked("template", example, values=build_values(options))
        check_condition(
            result.returncode and cause in result.stderr, f"  an unknown {cause!r} is rejected"
        )


def is_valid(objects: list[dict], file: Path) -> bool:
    file.write_text(yaml.safe_dump_all(objects))
    validate = [Path(sys.executable).with_name("kubernetes-validate"), "--strict", file]
    with file.with_suffix(".log").open("w") as log:
        return subprocess.run(validate, stdout=log, stderr=log).returncode == 0


def main() -> None:
    directory = create_output_directory("e2e-chart")
    cases, renderings = build_template_cases(), []
    for major in 3, 4:
        (helm_directory := directory / f"helm{major}").mkdir()
        helm = Helm(major, helm_directory)
        renderings.append(check_chart(helm, helm_directory))
        check_templates(helm, helm_directory, cases)
    check_condition(renderings[0] == renderings[1], "Helm 3 and 4 render the same objects")
    check_contents(renderings[0], directory)
    linked = parse_manifests(
        helm("template", "modeltap", CHART, values=MINIMAL_VALUES | LINK_VALUES)
    )
    check_ingress(linked, directory)
    check_alert_links(linked, directory)

    built_in = [o for o in renderings[0] if "coreos" not in o["apiVersion"]]
    manifests = built_in + [expected for _, expected in cases]
    check_condition(
        is_valid(manifests, directory / "all.yaml"), "all built-in kinds match their schemas"
    )
    control = build_deployment({}, {"imagePullPolcy": "Always"})
    check_condition(
        not is_valid([control], directory / "control.yaml"), "a misspelt field fails validation"
    )


if __name__ == "__main__":
    main()
