"""The base URLs that `run` sets for each SDK. No connection is opened."""

import pytest
from yarl import URL

from modeltap.config.base_urls import build_sdk_environment, check_env_files, plan_upstreams
from modeltap.config.settings import Settings
from modeltap.records.errors import InputError

SIDECAR_URL = URL("http://127.0.0.1:8787")


def resolve_destinations(*flags, **environ):
    """Map each variable that points at the sidecar to the base URL that its calls reach."""
    upstreams, paths = plan_upstreams(Settings(upstream=flags), environ)
    base_urls = {}
    for variable, path in paths.items():
        name, slash, rest = path[1:].partition("/")
        name, rest = (name, slash + rest) if name in upstreams else ("", path)
        base_urls[variable] = str(upstreams[name]).rstrip("/") + rest
    return base_urls


def test_each_sdk_defaults_to_its_provider():
    assert resolve_destinations() == {
        "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
        "OPENAI_BASE_URL": "https://api.openai.com/v1",
        "GOOGLE_GEMINI_BASE_URL": "https://generativelanguage.googleapis.com",
    }


@pytest.mark.parametrize("flags", [(), ("http://all.test",), ("other=http://other.test",)])
@pytest.mark.parametrize("url", ["http://gateway.test", "http://gateway.test/openai/v1"])
@pytest.mark.parametrize(
    "variable", ["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "AZURE_OPENAI_ENDPOINT"]
)
def test_existing_base_url_is_preserved(variable, url, flags):
    assert resolve_destinations(*flags, **{variable: url})[variable] == url


def test_openai_api_base_is_not_overridden():
    base_urls = resolve_destinations(OPENAI_API_BASE="http://gateway.test/v1")
    assert base_urls["OPENAI_API_BASE"] == "http://gateway.test/v1"
    assert "OPENAI_BASE_URL" not in base_urls


@pytest.mark.parametrize("url", ["http://local.test", "http://local.test/v1"])
def test_named_upstream_applies_only_to_its_sdk(url):
    base_urls = resolve_destinations(f"openai={url}", OPENAI_BASE_URL="http://gateway.test")
    assert base_urls == {"OPENAI_BASE_URL": "http://local.test/v1"}


def test_invalid_base_url_error_names_variable():
    with pytest.raises(InputError, match=r"^OPENAI_BASE_URL: "):
        resolve_destinations(OPENAI_BASE_URL="gateway.test")


@pytest.mark.parametrize(
    ("environ", "expected_no_proxy"),
    [
        ({}, None),
        ({"HTTP_PROXY": "http://proxy.test"}, "127.0.0.1"),
        ({"all_proxy": "http://proxy.test", "no_proxy": ".corp"}, ".corp,127.0.0.1"),
        ({"HTTP_PROXY": "http://proxy.test", "NO_PROXY": "*"}, "*"),
    ],
)
def test_sidecar_is_added_to_no_proxy(environ, expected_no_proxy):
    sdk_environment = build_sdk_environment(SIDECAR_URL, {"OPENAI_BASE_URL": "/openai/v1"}, environ)
    assert sdk_environment["OPENAI_BASE_URL"] == "http://127.0.0.1:8787/openai/v1"
    assert sdk_environment.get("NO_PROXY") == expected_no_proxy


@pytest.mark.parametrize("env_file", [".env", "work/.env.local", "work/app/.env"])
def test_base_url_in_env_file_is_not_shadowed(tmp_path, monkeypatch, env_file):
    (tmp_path / "work/app").mkdir(parents=True)
    (tmp_path / env_file).write_text(
        "\ufeffexport OPENAI_BASE_URL='http://gateway.internal/v1'\r\n"
    )
    monkeypatch.chdir(tmp_path / "work")
    command = ["python", "app/main.py", "x" * 5000]

    with pytest.raises(InputError, match="sets OPENAI_BASE_URL"):
        check_env_files(Settings(), command, {})
    check_env_files(Settings(), command, {"OPENAI_BASE_URL": "http://gateway.internal/v1"})
    check_env_files(Settings(upstream=("openai=http://gateway.internal",)), command, {})


def test_example_env_file_and_comments_are_ignored(tmp_path, monkeypatch):
    (tmp_path / ".env.example").write_text("OPENAI_BASE_URL=http://gateway.internal/v1\n")
    (tmp_path / ".env").write_text("# OPENAI_BASE_URL=http://old\nANTHROPIC_BASE_URL=\n")
    (tmp_path / ".env-directory").mkdir()
    monkeypatch.chdir(tmp_path)
    assert check_env_files(Settings(), ["python"], {}) is None
