"""Parse the OTEL_* variables of one signal: "TRACES", "METRICS" or "LOGS"."""

import logging
import math
import os
from pathlib import Path

from aiohttp import encode_basic_auth
from opentelemetry.util.re import parse_env_headers
from yarl import URL

from modeltap.records.errors import InputError
from modeltap.util.otlp.endpoint import (
    COMPRESSION_WINDOW_BITS,
    GRPC_PORT,
    HTTP_PORT,
    TIMEOUT_SECONDS,
    Endpoint,
)

log = logging.getLogger(__name__)

GRPC_TLS_SCHEMES = {"https", "grpcs", "tls"}
# The libraries under the SDK's exporters read these.
GRPC_ROOTS_VARIABLES = ("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",)
HTTP_ROOTS_VARIABLES = "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"


def get_protocol(signal: str) -> str | None:
    """Return "grpc" or "http/protobuf", or None if `signal` is not exported."""
    choice = os.environ.get(f"OTEL_{signal}_EXPORTER", "").strip().lower()
    endpoint = _get_variable(signal, "ENDPOINT")
    if choice not in {"", "otlp", "none"}:
        raise InputError(f"OTEL_{signal}_EXPORTER must be otlp or none, not {choice!r}")
    if choice == "none" or not (choice or endpoint):
        return None
    try:
        port = URL(endpoint if "://" in endpoint else f"//{endpoint}").port
    except ValueError as error:
        raise InputError(f"OTEL_EXPORTER_OTLP_ENDPOINT is not a URL: {error}") from None
    name = _get_variable(signal, "PROTOCOL") or ("grpc" if port == GRPC_PORT else "http/protobuf")
    for part in "CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY":
        if (file := _get_variable(signal, part)) and not os.access(file, os.R_OK):
            raise InputError(f"cannot read {file}, which OTEL_EXPORTER_OTLP_{part} names")
    if name not in {"grpc", "http/protobuf"}:
        raise InputError(f"OTEL_EXPORTER_OTLP_PROTOCOL must be grpc or http/protobuf, not {name!r}")
    if name != "grpc" and endpoint and not endpoint.startswith(("http://", "https://")):
        raise InputError("OTEL_EXPORTER_OTLP_ENDPOINT must start with http:// or https://")
    return name


def get_endpoint(signal: str, http_path: str, grpc_method: str) -> Endpoint | None:
    """Return the receiver of `signal` as the SDK would configure it, or None if there is none."""
    if not (protocol := get_protocol(signal)):
        return None
    is_grpc, address = protocol == "grpc", _get_variable(signal, "ENDPOINT")
    url = _get_grpc_url(signal) if is_grpc else _get_http_url(signal, http_path)
    if not url.host:
        raise InputError("OTEL_EXPORTER_OTLP_ENDPOINT has no host")
    headers = dict(parse_env_headers(_get_variable(signal, "HEADERS"), liberal=True))
    if url.user:
        headers["authorization"] = encode_basic_auth(url.user, url.password or "")
    timeout = get_number(_resolve_variable(signal, "TIMEOUT"), float, TIMEOUT_SECONDS)
    roots_paths = map(os.environ.get, GRPC_ROOTS_VARIABLES if is_grpc else HTTP_ROOTS_VARIABLES)
    default_roots_file = next((path for path in roots_paths if path and Path(path).exists()), None)
    return Endpoint(
        url=url,
        grpc_method=grpc_method if is_grpc else "",
        grpc_target=address if ":///" in address or address.startswith("unix:") else "",
        headers=headers,
        timeout_seconds=timeout if 0 < timeout < math.inf else TIMEOUT_SECONDS,
        retries_timeouts=False,
        compression=get_compression(signal),
        allows_proxy=True,
        roots_file=_get_variable(signal, "CERTIFICATE") or default_roots_file,
        client_certificate_file=_get_variable(signal, "CLIENT_CERTIFICATE") or None,
        client_key_file=_get_variable(signal, "CLIENT_KEY") or None,
    )


def get_number[T: (int, float)](variable: str, convert: type[T], default: T) -> T:
    """As the specification requires, a value that is not a number is logged and ignored."""
    try:
        return convert(os.environ.get(variable, "").strip() or default)
    except ValueError:
        log.warning("%s is not a valid %s, so its default applies", variable, convert.__name__)
        return default


def is_metric_export_enabled() -> bool:
    """The general endpoint is not enough: it may be a backend that accepts only spans."""
    if choice := os.environ.get("OTEL_METRICS_EXPORTER", "").strip().lower():
        return choice == "otlp"
    return bool(os.environ.get("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", "").strip())


def get_compression(signal: str) -> str:
    """Return a key of COMPRESSION_WINDOW_BITS, or "" for none."""
    name = _get_variable(signal, "COMPRESSION").lower()
    if name not in {"", "none", *COMPRESSION_WINDOW_BITS}:
        log.warning(
            "OTEL_EXPORTER_OTLP_COMPRESSION %r is not gzip or deflate, and is ignored", name
        )
    return name if name in COMPRESSION_WINDOW_BITS else ""


def _get_http_url(signal: str, path: str) -> URL:
    """`path` is appended to the general endpoint, and not to the signal's own."""
    address = _get_variable(signal, "ENDPOINT") or f"http://localhost:{HTTP_PORT}"
    is_general = _resolve_variable(signal, "ENDPOINT") == "OTEL_EXPORTER_OTLP_ENDPOINT"
    return URL(address.removesuffix("/") + path if is_general else address)


def _get_grpc_url(signal: str) -> URL:
    """Return a URL whose scheme is https if TLS is used, and otherwise http."""
    address = _get_variable(signal, "ENDPOINT") or f"http://localhost:{GRPC_PORT}"
    scheme, _, authority = address.rpartition("://")
    insecure = _get_variable(signal, "INSECURE").lower()
    is_plain = insecure == "true" if insecure else scheme == "http"
    is_secure = scheme in GRPC_TLS_SCHEMES or not is_plain
    url = URL(f"https://{authority.lstrip('/')}")  # gRPC's default port is 443
    return url if is_secure else url.with_scheme("http").with_port(url.port)


def _get_variable(signal: str, name: str) -> str:
    return os.environ.get(_resolve_variable(signal, name), "").strip()


def _resolve_variable(signal: str, name: str) -> str:
    """Return the name of the signal's own variable if it is set, and otherwise the general one."""
    variable = f"OTEL_EXPORTER_OTLP_{signal}_{name}"
    return variable if os.environ.get(variable) else f"OTEL_EXPORTER_OTLP_{name}"
