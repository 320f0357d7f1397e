from pathlib import Path

import pytest

from modeltap.config.settings import Settings, load_settings
from modeltap.records.errors import InputError


@pytest.fixture
def load_file(tmp_path):
    def load_file(content, flags=None, environ=None):
        path = tmp_path / "modeltap.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_settings({"config": str(path), **(flags or {})}, environ or {})

    return load_file


def test_precedence_is_flags_then_environment_then_file(load_file):
    settings = load_file(
        "port: 1\nadmin-port: 1\nmax_streams: 1",
        flags={"port": "3", "admin_port": None, "upstream": ()},
        environ={"MODELTAP_PORT": "2", "MODELTAP_ADMIN_PORT": "2", "MODELTAP_MAX_STREAMS": ""},
    )
    assert (settings.port, settings.admin_port, settings.max_streams) == (3, 2, 1)


def test_listeners_default_to_loopback():
    assert (Settings().host, Settings().admin_host) == ("127.0.0.1", "127.0.0.1")


def test_a_variable_may_list_upstreams():
    urls = load_settings(
        {}, {"MODELTAP_UPSTREAM": "a=http://a.test/x=y, http://b.test"}
    ).get_upstream_urls()
    assert {name: str(url) for name, url in urls.items()} == {
        "a": "http://a.test/x=y",
        "": "http://b.test",
    }


def test_upstream_path_may_contain_at_sign():
    assert Settings(upstream=("http://a.test:80/@cf/v1",)).get_upstream_urls()[""].path == "/@cf/v1"


def test_a_file_may_name_upstreams_in_a_mapping(load_file):
    assert load_file("upstream:\n  a: http://a.test").upstream == ("a=http://a.test",)


def test_kubernetes_service_links_are_ignored():
    links = {
        "MODELTAP_PORT": "tcp://10.0.0.1:8787",
        "MODELTAP_SERVICE_HOST": "10.0.0.1",
        "MODELTAP_HUB_SERVICE_PORT_OTLP": "4317",
        "MODELTAP_PORT_8787_TCP_ADDR": "10.0.0.1",
    }
    assert load_settings({}, links) == Settings()


def test_home_directory_is_expanded(load_file):
    assert load_file("state_dir: ~/tap").state_dir == Path.home() / "tap"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_windows_encodings_and_crlf_are_supported(load_file, encoding):
    text = "port: 1\r\nphrases:\r\n  hedges: [peut-être]\r\n"
    assert load_file(text.encode(encoding)).phrases.hedges == ("peut-être",)


@pytest.mark.parametrize("content", ["", "# port: 1", "upstream:\nphrases:\n  hedges:\n"])
def test_blank_value_uses_default(load_file, content):
    assert load_file(content) == Settings()


@pytest.mark.parametrize("name", ["host", "admin_host", "state_dir", "ca_file"])
def test_empty_host_or_path_uses_default(load_file, name):
    assert load_file(f'{name}: ""') == Settings()
    assert load_settings({name: ""}, {}) == Settings()
    assert load_settings({}, {f"MODELTAP_{name.upper()}": " "}) == Settings()


def test_key_whitespace_is_stripped(load_file):
    assert load_file("key: |\n  0123456701234567\n").key == "0123456701234567"


def test_yaml_scalars_are_not_implicitly_typed(load_file):
    settings = load_file("key: 0123456701234567\nphrases: {refusals: [no, 2024-01-01]}")
    assert (settings.key, settings.phrases.refusals) == ("0123456701234567", ("no", "2024-01-01"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("prot: 1", r"unknown setting 'prot' in .*yaml: did you mean 'port'\?"),
        ("port: 70000", "bad setting 'port' in .*65535"),
        ("port: 010", "bad setting 'port'"),
        ("port: eighty", "bad setting 'port'"),
        ("state_dir: [a]", "bad setting 'state_dir'"),
        ("state_dir: ~nobody-at-all/tap", "bad setting 'state_dir'"),
        ("admin_token: SECRET", "bad setting 'admin_token' .*length >= 16"),
        ("admin_token: “SECRET-SECRET-SECRET”", "bad setting 'admin_token'"),
        ("upstream:\n  openai:\n", "upstream openai in .* needs a URL"),
        ("upstream: {a: {url: 'http://a.test', api_key: SECRET}}", "upstream a in .* needs a URL"),
        ("key: !!int SECRET", "not a YAML file"),
        ("phrases: {hedge: [a]}", "unknown field `hedge`"),
        ("port: 1\nport: 2", "line 2: port is set twice"),
        ("admin-port: 1\nadmin_port: 2", "line 2: admin_port is set twice"),
        ("port: 1\n\tkey: SECRET", "line 2"),
        ("- port", "must be a mapping of settings"),
        (b"key: SECRET\xe9", "not a YAML file in UTF-8"),
    ],
)
def test_invalid_file_error_omits_secrets(load_file, content, message):
    with pytest.raises(InputError, match=message) as raised:
        load_file(content)
    assert "SECRET" not in str(raised.value)


@pytest.mark.parametrize(
    ("upstreams", "message"),
    [
        (["api.test"], "not a URL like"),
        (["a=ftp://api.test"], "upstream a: .* not a URL like"),
        (["http://"], "not a URL like"),
        (["http://api.test:port"], "not a URL"),
        (["http://api..test"], "not a URL"),
        (["http://[::1"], "not a URL"),
        (["http://user:SECRET@api.test"], "cannot have a user"),
        (["http://user:SE/CRET@api.test"], "cannot have a user"),
        (["http://api.test?key=SECRET"], "cannot have a user"),
        (["http://a.test", "http://b.test"], "two upstreams are without a name"),
    ],
)
def test_invalid_upstream_error_omits_secrets(upstreams, message):
    with pytest.raises(InputError, match=message) as raised:
        Settings(upstream=tuple(upstreams)).get_upstream_urls()
    assert "CRET" not in str(raised.value)


def test_sign_aws_requires_loopback_host():
    with pytest.raises(InputError, match="needs a loopback --host"):
        Settings(sign_aws=True, host="0.0.0.0")
