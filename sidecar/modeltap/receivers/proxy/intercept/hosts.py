"""Selects the hosts and ports whose connections are decrypted."""

import re
from collections.abc import Iterable
from ipaddress import ip_address
from typing import NamedTuple

from yarl import URL

from modeltap.config.settings import Settings
from modeltap.records.errors import InputError
from modeltap.util.addresses import PROVIDERS

# Name constraints apply to entire domains. A CA for any region would be valid for all of
# amazonaws.com and googleapis.com, including storage and sign-in, so regions are enumerated.
AWS_REGIONS = """
    af-south-1 ap-east-1 ap-east-2 ap-northeast-1 ap-northeast-2 ap-northeast-3 ap-south-1
    ap-south-2 ap-southeast-1 ap-southeast-2 ap-southeast-3 ap-southeast-4 ap-southeast-5
    ap-southeast-6 ap-southeast-7 ca-central-1 ca-west-1 eu-central-1 eu-central-2 eu-north-1
    eu-south-1 eu-south-2 eu-west-1 eu-west-2 eu-west-3 il-central-1 me-central-1 me-south-1
    mx-central-1 sa-east-1 us-east-1 us-east-2 us-gov-east-1 us-gov-west-1 us-west-1 us-west-2
"""
GOOGLE_REGIONS = """
    africa-south1 asia-east1 asia-east2 asia-northeast1 asia-northeast2 asia-northeast3 asia-south1
    asia-south2 asia-southeast1 asia-southeast2 australia-southeast1 australia-southeast2
    europe-central2 europe-north1 europe-north2 europe-southwest1 europe-west1 europe-west2
    europe-west3 europe-west4 europe-west6 europe-west8 europe-west9 europe-west12 me-central1
    me-central2 me-west1 northamerica-northeast1 northamerica-northeast2 southamerica-east1
    southamerica-west1 us-central1 us-east1 us-east4 us-east5 us-south1 us-west1 us-west2 us-west3
    us-west4
"""
DEFAULT_HOSTS = (
    *(str(url.host) for url in PROVIDERS.values()),
    "*.api.openai.com",
    "api.cohere.com",
    "api.cohere.ai",
    "api.deepseek.com",
    "api.fireworks.ai",
    "api.groq.com",
    "api.mistral.ai",
    "api.together.xyz",
    "api.x.ai",
    "openrouter.ai",
    "*.openai.azure.com",
    "*.cognitiveservices.azure.com",
    "*.services.ai.azure.com",
    "aiplatform.googleapis.com",
    *(f"{region}-aiplatform.googleapis.com" for region in GOOGLE_REGIONS.split()),
    *(f"bedrock-runtime.{region}.amazonaws.com" for region in AWS_REGIONS.split()),
)
REGIONAL_HOST_PATTERN = re.compile(
    r"bedrock-runtime[\w.-]*\.amazonaws\.com|[\w.-]*aiplatform\.[\w.]*googleapis\.com"
)
HOST_PATTERN = re.compile(r"(\*\.[a-z0-9_-]+\.)?([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")


class HostRule(NamedTuple):
    host: str  # a name, an address, or *.DOMAIN
    port: int

    def matches_address(self, host: str, port: int) -> bool:
        is_subdomain = self.host.startswith("*.") and host.endswith(self.host[1:])
        return port == self.port and (is_subdomain or host == self.host)


class HostMatcher:
    def __init__(self, settings: Settings, upstreams: Iterable[URL]) -> None:
        configured = [
            url.host_port_subcomponent or "" for url in upstreams if url.scheme == "https"
        ]
        entries = [*DEFAULT_HOSTS, *configured, *settings.intercept_hosts]
        self.rules = sorted(set(map(_parse_rule, entries)))

    def matches_address(self, host: str, port: int) -> bool:
        host = host.lower()
        return any(rule.matches_address(host, port) for rule in self.rules)

    @property
    def names(self) -> list[str]:
        """The domains and addresses that the CA is constrained to."""
        return sorted({rule.host.removeprefix("*.") for rule in self.rules})


def is_ip_address(host: str) -> bool:
    try:
        return bool(ip_address(host))
    except ValueError:
        return False


def _parse_rule(entry: str) -> HostRule:
    try:
        url = URL(f"https://{entry.strip()}")
    except ValueError:
        url = URL()
    host = (url.raw_host or "").lower()
    if re.search("[/?#@]", entry) or not (HOST_PATTERN.fullmatch(host) or is_ip_address(host)):
        raise InputError(
            "each of intercept_hosts must be like llm.example.com, *.example.com or 10.0.0.1:8443"
        )
    return HostRule(host, url.port or 0)
