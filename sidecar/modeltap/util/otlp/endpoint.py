"""The address and connection settings of an OTLP receiver."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct
from yarl import URL
lazy from grpc import Compression

GRPC_PORT, HTTP_PORT = 4317, 4318
TIMEOUT_SECONDS = 10.0
COMPRESSION_WINDOW_BITS = {"gzip": 31, "deflate": 15}  # zlib's `wbits`, by content encoding


class Endpoint(Struct, frozen=True, kw_only=True):
    url: URL  # for HTTP, including the signal's path
    grpc_method: str = ""  # "/SERVICE/METHOD", or "" for HTTP
    grpc_target: str = ""  # replaces the host and port of `url`, as in unix:///PATH
    headers: Mapping[str, str] = {}
    timeout_seconds: float = TIMEOUT_SECONDS
    retries_timeouts: bool = True  # safe only if the receiver discards duplicates
    compression: str = ""  # a key of COMPRESSION_WINDOW_BITS, or "" for none
    allows_proxy: bool = False  # whether HTTPS_PROXY and its like apply
    ca_file: Path | None = None  # trusted in addition to the system's roots
    roots_file: str | None = None  # trusted instead of the system's roots
    client_certificate_file: str | None = None
    client_key_file: str | None = None


def get_grpc_compression(content_encoding: str) -> Compression:
    return Compression[content_encoding.title() or "NoCompression"]
