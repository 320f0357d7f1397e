import pytest
from yarl import URL

from modeltap.config import settings
from modeltap.config.settings import Settings
from modeltap.receivers.proxy import intercept
from modeltap.receivers.proxy.intercept.hosts import HostMatcher
from modeltap.records.errors import InputError

SETTINGS = Settings(intercept_hosts=("*.llm.test", " Gateway.Test:8443 ", "10.0.0.1", "[::1]:9"))
HOSTS = HostMatcher(SETTINGS, [URL("https://up.test:444/v1"), URL("http://plain.test")])


@pytest.mark.parametrize(
    "address",
    [
        "API.openai.com:443",
        "shop.openai.azure.com:443",
        "bedrock-runtime.eu-west-1.amazonaws.com:443",
        "a.b.llm.test:443",
        "gateway.test:8443",
        "10.0.0.1:443",
        "::1:9",
        "up.test:444",
    ],
)
def test_known_listed_and_upstream_hosts_are_decrypted(address):
    host, _, port = address.rpartition(":")
    assert HOSTS.matches_address(host, int(port))


@pytest.mark.parametrize(
    "address",
    [
        "api.openai.com:22",
        "api.openai.com.shop.test:443",
        "auth.openai.com:443",
        "sts.eu-west-1.amazonaws.com:443",
        "oauth2.googleapis.com:443",
        "llm.test:443",
        "notllm.test:443",
        "gateway.test:443",
        "plain.test:80",
    ],
)
def test_similar_hosts_are_not_decrypted(address):
    host, _, port = address.rpartition(":")
    assert not HOSTS.matches_address(host, int(port))


@pytest.mark.parametrize(
    "entry", ["", "*", "*.com", "https://llm.test", "llm.test/v1", "a@llm.test", "a:x", "a.*.test"]
)
def test_invalid_host_entry_is_rejected(entry):
    with pytest.raises(InputError, match="intercept_hosts"):
        HostMatcher(Settings(intercept_hosts=(entry,)), [])


def test_environment_variable_is_split_on_commas_and_spaces():
    environ = {"MODELTAP_INTERCEPT_HOSTS": "a.test, b.test c.test"}
    loaded = settings.load_settings({"intercept_hosts": ()}, environ)
    assert loaded.intercept_hosts == ("a.test", "b.test", "c.test")


def test_missing_mitmproxy_error_names_extra(monkeypatch):
    monkeypatch.setattr(intercept, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"needs mitmproxy.*modeltap\[intercept\]"):
        intercept.require_extra()
