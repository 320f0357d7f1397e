"""Tests of the manifest edits. They open no connection."""

import difflib
import json

import pytest
import yaml

from modeltap.config.settings import Settings
from modeltap.inject import Injection, Options
from modeltap.records.errors import InputError

DEPLOYMENT = """\
# The shop's assistant
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop,   labels: {"on": 'yes'}}
spec:
    replicas: 010
    template:
        spec:
            containers:
              -   name: app    # ours
                  image: "shop:1"
                  env:
                  - name: OPENAI_BASE_URL
                    value: 'http://gateway.test/v1'  # billing
                  - name: PROMPT
                    value: |
                      Soyez brève 😀

# The end
"""
RELAY_URL = "http://127.0.0.1:8787"


def inject_text(text, upstream=(), port=8787, image="modeltap:1", **options):
    inject_options = Options(
        image=image, settings=Settings(upstream=upstream, port=port), **options
    )
    return Injection({"app.yaml": text}, inject_options).texts["app.yaml"]


def build_pod(*containers, env=None, **spec):
    first, *others = containers or [{}]
    first = {"name": "app", **first}
    if env:
        first["env"] = [{"name": name, "value": value} for name, value in env.items()]
    spec["containers"] = [first, *others]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "shop"}, "spec": spec}


def inject_documents(*documents, **options):
    return next(yaml.safe_load_all(inject_text(yaml.safe_dump_all(documents), **options)))["spec"]


def get_env(container):
    return {variable["name"]: variable.get("value") for variable in container.get("env", [])}


def get_upstreams(spec):
    args = spec["initContainers"][-1]["args"]
    return dict(arg.split("=")[1:] for arg in args if arg.startswith("--upstream"))


def test_relay_binds_to_loopback():
    assert "--host=127.0.0.1" in inject_documents(build_pod())["initContainers"][0]["args"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_only_the_base_url_is_rewritten_and_it_becomes_the_upstream(newline):
    before = DEPLOYMENT.replace("\n", newline)
    after = inject_text(before)

    difference = difflib.ndiff(before.splitlines(True), after.splitlines(True))
    assert [line[1:].strip() for line in difference if line[0] == "-"] == [
        "value: 'http://gateway.test/v1'  # billing"
    ]
    assert f"value: '{RELAY_URL}/openai'  # billing" in after
    assert after.endswith(f"# The end{newline}")
    assert after.count("\n") == after.count(newline)
    spec = yaml.safe_load(after)["spec"]["template"]["spec"]
    assert get_upstreams(spec)["openai"] == "http://gateway.test/v1"
    assert get_env(spec["containers"][0])["PROMPT"] == "Soyez brève 😀\n"
    assert get_env(spec["containers"][0])["ANTHROPIC_BASE_URL"] == f"{RELAY_URL}/anthropic"


def test_reinjection_updates_only_the_image():
    once = inject_text(DEPLOYMENT).replace("768Mi", "1Gi")
    assert inject_text(once) == once
    assert inject_text(once, image="team/modeltap:2") == once.replace(
        "modeltap:1", "team/modeltap:2"
    )


WRITERS = {
    "block": yaml.safe_dump,
    "unsorted": lambda value: yaml.safe_dump(value, sort_keys=False, indent=4).rstrip(),
    "flow": lambda value: yaml.safe_dump(value, default_flow_style=True),
    "mixed": lambda value: yaml.safe_dump(value, default_flow_style=None),
    "json": json.dumps,
    "json with tabs": lambda value: json.dumps(value, indent="\t"),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("there", [None, [], [{"name": "OTHER"}], [{"name": "OPENAI_BASE_URL"}]])
def test_all_serialisation_styles_yield_same_pod(writer, there):
    lists = [json.loads(json.dumps(there)) for _ in range(3)]
    before = build_pod({"env": lists[0]}, initContainers=lists[1], volumes=lists[2])
    read = json.loads if "json" in writer else yaml.safe_load
    spec = read(inject_text(WRITERS[writer](before)))["spec"]
    assert spec == inject_documents(before)
    assert get_env(spec["containers"][0])["OPENAI_BASE_URL"] == f"{RELAY_URL}/openai/v1"
    assert spec["initContainers"][:-1] == spec["volumes"][:-1] == (there or [])


@pytest.mark.parametrize("blank", ["", " # later", " ~", " []  # later"])
def test_empty_env_key_is_filled_and_keeps_comment(blank):
    text = f"apiVersion: v1\nkind: Pod\nspec:\n  containers:\n  - name: a\n    env:{blank}\n"
    after = inject_text(text)
    assert len(yaml.safe_load(after)["spec"]["containers"][0]["env"]) == 3
    assert after.count("# later") == text.count("# later")


def test_all_workload_kinds_are_injected_and_other_documents_preserved():
    template = {"template": {"spec": build_pod()["spec"]}}
    kinds = [("apps/v1", kind, template) for kind in ("Deployment", "StatefulSet", "DaemonSet")]
    kinds += [
        ("batch/v1", "Job", template),
        ("batch/v1", "CronJob", {"jobTemplate": {"spec": template}}),
    ]
    items = [{"apiVersion": version, "kind": kind, "spec": spec} for version, kind, spec in kinds]
    others = "---\n---\nkind: Job\napiVersion: other.test/v1\nspec: !custom [=]\n---\n"
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})

    after = inject_text(f"{listed}\n{others}{DEPLOYMENT}")
    assert others in after
    assert after.count("restartPolicy") == 6


@pytest.mark.parametrize("name", ["no", "1e3", "010", "a: b", "a #b", "é", "a:", "*a", "Null"])
def test_ambiguous_strings_are_quoted(name):
    assert (
        get_env(inject_documents(build_pod(), service=name)["initContainers"][0])[
            "OTEL_SERVICE_NAME"
        ]
        == name
    )


def test_json_surrogate_escapes_are_preserved():
    assert r'"\ud83d\ude00"' in inject_text(json.dumps(build_pod(env={"MOOD": "😀"})))


def test_sidecar_settings_derive_from_pod():
    root = {"runAsUser": 0}
    attributes = "team=a,deployment.environment=eu%20west"
    named = {"OTEL_SERVICE_NAME": "checkout", "OTEL_RESOURCE_ATTRIBUTES": attributes}
    spec = inject_documents(
        build_pod(env=named, terminationGracePeriodSeconds=300, securityContext=root)
    )
    (sidecar,) = spec["initContainers"]
    assert get_env(sidecar)["MODELTAP_DRAIN_SECONDS"] == "295"
    assert get_env(sidecar)["OTEL_SERVICE_NAME"] == "checkout"
    assert get_env(sidecar)["OTEL_RESOURCE_ATTRIBUTES"] == "deployment.environment.name=eu%20west"
    assert sidecar["securityContext"]["runAsUser"] > 0


FROM_SECRET = {"envFrom": [{"secretRef": {"name": "keys"}}]}
UNREADABLE = {"name": "OPENAI_BASE_URL", "valueFrom": {"secretKeyRef": {"name": "keys"}}}
GATEWAY = {"OPENAI_BASE_URL": "http://gateway.test"}


def build_pod_with_mount(path):
    return build_pod({"volumeMounts": [{"name": "files", "mountPath": path}]})


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (build_pod(FROM_SECRET), "envFrom Secret keys might hold a base URL"),
        (build_pod({"env": [UNREADABLE]}), "OPENAI_BASE_URL has a valueFrom"),
        (build_pod(env={"OPENAI_BASE_URL": "http://$(HOST)/v1"}), r"uses \$\("),
        (build_pod(env={"OPENAI_BASE_URL": "http://me:secret@gateway.test"}), "cannot have a user"),
        (
            build_pod({"env": [{"name": "OPENAI_BASE_URL"}, {"name": "OPENAI_BASE_URL"}]}),
            "set twice",
        ),
        (build_pod({"args": ["OPENAI_BASE_URL=http://a.test app"]}), "command mentions"),
        (build_pod_with_mount("/app/.env"), "/app/.env might hold"),
        (build_pod_with_mount("/etc/ssl/certs/ours.pem"), "certificates are mounted"),
        (build_pod(env={"https_proxy": "http://proxy.test"}), "https_proxy is set"),
        (build_pod(env={"NODE_EXTRA_CA_CERTS": "/ca.pem"}), "NODE_EXTRA_CA_CERTS is set"),
        (build_pod({}, {"name": "logs"}, env=GATEWAY), "app and logs have different base URLs"),
        (build_pod({"ports": [{"containerPort": 8787}]}), "port 8787: choose another with --port"),
        (build_pod({"livenessProbe": {"tcpSocket": {"port": 9464}}}), "--admin-port"),
        (build_pod(env={"OTEL_METRICS_EXPORTER": "prometheus"}), "--admin-port"),
        (build_pod(env={"OPENAI_BASE_URL": "http://localhost:8787"}), "port 8787"),
        (build_pod(hostNetwork=True), "hostNetwork"),
        (build_pod(os={"name": "windows"}), "Windows"),
        (build_pod(initContainers=[{"name": "modeltap"}]), "another container"),
        (build_pod(volumes=[{"name": "modeltap"}]), "another volume"),
        (build_pod({"env": {"A": "b"}}), "malformed"),
        (build_pod() | {"spec": None}, "missing field spec"),
    ],
)
def test_preflight_checks_reject_unsafe_pods(manifest, cause):
    with pytest.raises(InputError, match=f"^app.yaml: Pod shop: .*{cause}"):
        inject_documents(manifest)


def test_env_from_must_be_in_input_or_disregarded():
    def build_secret(key, **metadata):
        metadata["name"] = "keys"
        return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {key: ""}}

    assert inject_documents(build_pod(FROM_SECRET), build_secret("OPENAI_API_KEY"))[
        "initContainers"
    ]
    assert inject_documents(build_pod(FROM_SECRET), disregard=("keys",))["initContainers"]
    assert inject_documents(
        build_pod({"envFrom": [{"prefix": "DB_", "secretRef": {"name": "db"}}]})
    )["volumes"]
    with pytest.raises(InputError, match="sets OPENAI_BASE_URL"):
        inject_documents(build_pod(FROM_SECRET), build_secret("OPENAI_BASE_URL"))
    with pytest.raises(InputError, match="might hold"):
        inject_documents(build_pod(FROM_SECRET), build_secret("OPENAI_API_KEY", namespace="other"))


def test_relay_is_added_to_no_proxy():
    proxied = build_pod(env={"HTTP_PROXY": "http://proxy.test", "NO_PROXY": ".svc"})
    spec = inject_documents(proxied, disregard=("HTTP_PROXY",))
    assert get_env(spec["containers"][0])["NO_PROXY"] == ".svc,127.0.0.1"


def test_container_and_upstream_options_are_applied():
    both = build_pod({}, {"name": "logs", **FROM_SECRET})
    spec = inject_documents(
        both, containers=("app",), upstream=("openai=http://local.test",), port=9000
    )
    assert get_upstreams(spec) == {"openai": "http://local.test"}
    assert [*map(get_env, spec["containers"])] == [
        {"OPENAI_BASE_URL": "http://127.0.0.1:9000/openai/v1"},
        {},
    ]
    with pytest.raises(InputError, match="no workload has a container named ap"):
        inject_documents(both, containers=("ap",))


POD = "apiVersion: v1\nkind: Pod\nspec:\n"
SHARED = POD + "  initContainers: [{name: a, env: &e [{name: A}]}]\n  containers: "
ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SHARED + "[{name: b, env: *e}]", "alias"),
        (POD + "  containers: [&c {name: a}]\n  initContainers: [{<<: *c, name: b}]", "anchor"),
        ("a: [\nb", "line 3"),
        ("a: \0", "characters"),
        ("a: b\rc: d", "carriage return"),
        (POD + "  containers: [{<<: {env: [{name: A}]}, name: a}]", "merge"),
        ("a: &a [*a]", "undefined anchor"),
        ("[" * 250 + "]" * 250, "nested"),
        (ALIAS_BOMB, "aliases expand to"),
        ("", "found no workload"),
    ],
    ids=range(10),
)
def test_unsafe_or_invalid_yaml_is_rejected(text, cause):
    with pytest.raises(InputError, match=cause):
        inject_text(text)


def test_unrelated_anchors_are_preserved():
    text = POD + "  containers:\n  - name: a\n    ports: &p []\n  - name: b\n    ports: *p\n"
    after = inject_text(text)
    assert "ports: &p []\n" in after
    assert [len(c["env"]) for c in yaml.safe_load(after)["spec"]["containers"]] == [3, 3]


def inject_intercepting(manifest, **options):
    inject_options = Options(image="m:1", settings=Settings(intercept=True), **options)
    return yaml.safe_load(Injection({"a": yaml.safe_dump(manifest)}, inject_options).texts["a"])[
        "spec"
    ]


def test_interception_keeps_base_urls_and_does_not_mount_ca_key():
    existing_mount = {"name": "data", "mountPath": "/data"}
    spec = inject_intercepting(
        build_pod(
            {"volumeMounts": [existing_mount]}, env={"OPENAI_BASE_URL": "https://llm.test/v1"}
        )
    )
    (app,), (sidecar,) = spec["containers"], spec["initContainers"]

    assert (get_env(app)["OPENAI_BASE_URL"], get_env(app)["HTTPS_PROXY"]) == (
        "https://llm.test/v1",
        RELAY_URL,
    )
    assert get_upstreams(spec)["openai"] == "https://llm.test/v1"
    retained_mount, trust = app["volumeMounts"]
    assert (retained_mount, trust["name"], trust["readOnly"]) == (
        existing_mount,
        "modeltap-trust",
        True,
    )
    assert get_env(app)["SSL_CERT_FILE"] == f"{trust['mountPath']}/bundle.pem"
    assert {"--intercept", f"--trust-dir={trust['mountPath']}"} <= set(sidecar["args"])


def test_interception_replaces_proxy_only_if_disregarded():
    manifest = build_pod(env={"HTTPS_PROXY": "http://proxy.test"})
    with pytest.raises(InputError, match="--disregard HTTPS_PROXY"):
        inject_intercepting(manifest)
    (app,) = inject_intercepting(manifest, disregard=("HTTPS_PROXY",))["containers"]
    assert get_env(app)["HTTPS_PROXY"] == RELAY_URL

    hidden = build_pod({"env": [{"name": "HTTPS_PROXY", "valueFrom": {"secretKeyRef": {}}}]})
    with pytest.raises(InputError, match="valueFrom"):
        inject_intercepting(hidden, disregard=("HTTPS_PROXY",))


def test_interception_is_rejected_if_existing_sidecar_lacks_it():
    with pytest.raises(InputError, match="does not intercept"):
        inject_intercepting(yaml.safe_load(inject_text(DEPLOYMENT)))
