"""Settings, from flags, then MODELTAP_* variables, then one YAML file."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field
from yarl import URL

from modeltap.config.guard import GuardSettings, parse_guard_settings
from modeltap.config.phrases import Phrases
from modeltap.config.probes import ProbeSettings
from modeltap.records.errors import InputError
from modeltap.util.addresses import PROVIDERS, is_loopback, parse_base_url
lazy from modeltap.config import yaml_file

PREFIX = "MODELTAP_"
NAMED_URL = re.compile(r"(?:([\w.-]+)=)?(.*)", re.ASCII | re.DOTALL)
# Kubernetes injects these variables for a Service whose name starts with "modeltap".
SERVICE_LINK = re.compile(r"_SERVICE_(HOST|PORT)|_PORT_\d+_(TCP|UDP)|PORT=(tcp|udp)://")
LIST_SETTINGS = {"allowed_hosts", "upstream", "intercept_hosts", "canaries", "board_pseudonyms"}
URL_SEPARATOR = re.compile(r",?\s+|,(?=\w+://)")  # an e-mail URL has commas between recipients

Port = Annotated[int, Meta(ge=0, le=65535)]
Secret = Annotated[str, Meta(min_length=16)]
Token = Annotated[str, Meta(min_length=16, pattern="^[ -~]+$")]  # sent in an HTTP header


def _get_default_state_dir() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "modeltap"


class Settings(Struct, frozen=True, kw_only=True):
    """`make docs` reads each field's docstring, or else the help of its flag."""

    upstream: tuple[str, ...] = ()
    host: str = "127.0.0.1"
    port: Port = 8787
    allowed_hosts: tuple[str, ...] = ()
    """More names that a loopback relay accepts as `Host` or `Origin`, or `*`."""
    admin_host: str = "127.0.0.1"
    admin_port: Port = 9464
    admin_token: Token | None = None
    """Authorises changes through the admin port. Must differ from the other tokens."""
    read_token: Token | None = None
    """Makes the admin port require authentication for reading."""
    state_dir: Path = field(default_factory=_get_default_state_dir)
    ca_file: Path | None = None
    sign_aws: bool = False
    intercept: bool = False
    intercept_hosts: tuple[str, ...] = ()
    trust_dir: Path | None = None
    pins_file: Path | None = None
    pins_url: str | None = None
    """Where a sidecar fetches its hub's pins."""
    canaries: tuple[Path, ...] = ()
    canary_every_hours: Annotated[float, Meta(gt=0, le=24 * 31)] = 6
    """The interval between complete canary runs."""
    canary_daily_calls: Annotated[int, Meta(ge=1)] = 2000
    """Each canary's calls per UTC day."""
    canary_daily_tokens: Annotated[int, Meta(ge=1)] = 1_000_000
    """Each canary's tokens per UTC day."""
    canary_daily_money: Annotated[float, Meta(gt=0, le=1e9)] = 5
    """Each canary's cost per UTC day. Any other value requires the suite's `prices`."""
    probes: tuple[ProbeSettings, ...] = ()
    """The endpoints to probe on a schedule. In the variable, JSON."""
    board: str | None = None
    board_pseudonyms: tuple[str, ...] = ()
    """Your observers' names on the board, or `none`. By default, those in the state directory."""
    board_every_seconds: Annotated[float, Meta(ge=1, le=1800)] = 300
    """The interval between polls of the board, from 1 to 1800."""
    key: Secret | None = None
    """Keys all hashes. By default random, in the state directory. A new key resets shape
    baselines."""
    drain_seconds: Annotated[float, Meta(ge=0)] = 600
    """How long open calls may take to finish at shutdown."""
    max_streams: Annotated[int, Meta(ge=1)] = 1000
    """How many streams are monitored."""
    loaded_streams_mb: Annotated[int, Meta(ge=1)] = 192
    """How much of the streams' stored state stays in memory, where it takes up to twice as much.
    The calls of the other streams are judged with a delay."""
    false_alarms_per_year: Annotated[float, Meta(gt=0, le=1000)] = 1
    """The false-alarm budget that all streams share, up to 1000."""
    phrases: Phrases = Phrases()
    """Additions to the built-in phrase lists. File only."""
    guard: GuardSettings | None = None
    """The guard's settings. File only. A hub ignores them."""
    analysis: bool = True
    """If false, a sidecar only relays, with no spans, findings, state or call metrics."""
    hub: str | None = None
    hub_token: Token | None = None
    """Authorises sending to a hub. Required off loopback."""
    grpc_port: Port = 4317
    notify: tuple[str, ...] = ()
    notify_secret: Secret | None = None
    """Signs webhooks."""
    external_url: str | None = None

    def __post_init__(self) -> None:
        if self.hub_token and self.hub_token == self.admin_token:
            raise InputError(
                "hub_token and admin_token must differ, or every sidecar could accept findings"
            )
        if self.read_token and self.read_token == self.admin_token:
            raise InputError(
                "read_token and admin_token must differ, or readers could accept findings"
            )
        if self.sign_aws and not is_loopback(self.host):
            raise InputError(
                "--sign-aws needs a loopback --host, or others could call with your AWS credentials"
            )
        if self.sign_aws and self.intercept:
            raise InputError("--intercept keeps the application's signatures: remove --sign-aws")

    def get_trust_directory(self) -> Path:
        """Return the directory where interception writes the certificates that clients trust."""
        return (self.trust_dir or self.state_dir / "trust").absolute()

    def get_pins_path(self) -> Path:
        return self.pins_file or self.state_dir / "pins.yaml"

    def get_hub_url(self) -> URL | None:
        """Return the URL to export observations to, or None if they are not exported."""
        if not (self.hub and self.analysis):
            return None
        url = parse_base_url(self.hub, "hub")
        if not self.key:
            raise InputError("--hub needs key (MODELTAP_KEY), the same for all of a hub's sidecars")
        return url

    def get_external_url(self) -> URL | None:
        return parse_base_url(self.external_url, "external_url") if self.external_url else None

    def get_upstream_urls(self) -> dict[str, URL]:
        """Return the upstream URLs by name. The catch-all upstream has the empty name."""
        urls: dict[str, URL] = {}
        for entry in self.upstream:
            name, text = NAMED_URL.findall(entry.strip())[0]
            if name in urls:
                description = f"named {name}" if name else "without a name"
                raise InputError(f"two upstreams are {description}: write each as NAME=URL")
            urls[name] = parse_base_url(text, f"upstream {name}".strip())
        return urls or PROVIDERS


def load_settings(
    flags: Mapping[str, Any],
    environ: Mapping[str, str] = os.environ,
    *,
    defaults: Mapping[str, Any] | None = None,
) -> Settings:
    """Merge all sources. `flags["config"]` names the file. A flag of None or () is unset."""
    flag_values = {name: value for name, value in flags.items() if value not in (None, ())}
    variables = _read_environment(environ)
    config = flag_values.pop("config", variables.pop("config", None))
    values = _read_file(Path(config)) if config else {}
    values |= _validate_values(variables, f"among the {PREFIX}* variables")
    values |= _validate_values(flag_values, "on the command line")
    return Settings(**{**(defaults or {}), **values})


def _read_environment(environ: Mapping[str, str]) -> dict[str, Any]:
    return {
        name.removeprefix(PREFIX).lower(): value.strip()
        for name, value in environ.items()
        if name.startswith(PREFIX) and value and not SERVICE_LINK.search(f"{name}={value}")
    }


def _read_file(path: Path) -> dict[str, Any]:
    document = yaml_file.Document(path)
    if not isinstance(entries := document.value or {}, dict):
        raise InputError(f"{path} must be a mapping of settings, one `name: value` per line")
    values = {
        yaml_file.to_snake_case(name): value for name, value in entries.items() if name != "guard"
    }
    return _validate_values(values, f"in {path}") | {"guard": parse_guard_settings(document)}


def _validate_values(values: Mapping[str, Any], origin: str) -> dict[str, Any]:
    types = {setting.name: setting.type for setting in msgspec.structs.fields(Settings)}
    validated = {}
    for name, value in values.items():
        if name not in types:
            raise InputError(
                f"unknown setting {name!r} {origin}{yaml_file.format_suggestion(name, types)}"
            )
        if name == "guard":
            raise InputError(
                f"'guard' cannot be set {origin}: it is a section of the settings file"
            )
        value = value.strip() if isinstance(value, str) else value
        if value in (None, ""):  # e.g. `--host "$UNSET"`, which would bind to all interfaces
            continue
        if name in LIST_SETTINGS and isinstance(value, str):
            value = value.replace(",", " ").split()
        elif name == "notify" and isinstance(value, str):
            value = URL_SEPARATOR.split(value)
        elif name == "upstream":
            value = _parse_upstream_entries(value, origin)
        elif isinstance(value, dict):
            value = {key: item for key, item in value.items() if item is not None}
        try:
            if name == "probes" and isinstance(value, str):
                value = msgspec.json.decode(value)
            validated[name] = msgspec.convert(
                value, types[name], strict=False, dec_hook=_decode_path
            )
        except msgspec.DecodeError as error:
            raise InputError(f"bad setting {name!r} {origin}: {error}") from None
    return validated


def _parse_upstream_entries(value: Any, origin: str) -> Any:
    if not isinstance(value, dict):
        return value
    for name, url in value.items():
        if not isinstance(url, str):  # ignoring it could route its calls to a default provider
            raise InputError(f"upstream {name} {origin} needs a URL, as `{name}: https://...`")
    return [f"{name}={url}" for name, url in value.items()]


def _decode_path(_: type, value: Any) -> Path:
    try:
        return Path(value).expanduser()
    except RuntimeError:
        raise ValueError("cannot expand ~ to a home directory") from None
