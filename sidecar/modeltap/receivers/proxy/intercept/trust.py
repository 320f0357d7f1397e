"""The environment variables and CA bundle that an intercepted application needs."""

import re
import ssl
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath

from yarl import URL
lazy import certifi  # from the `intercept` extra, which `inject` does not require

from modeltap.records.errors import InputError

CA, ROOTS, BUNDLE = "ca.pem", "roots.pem", "bundle.pem"
PROXY_VARIABLES = ("HTTPS_PROXY", "https_proxy")
BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",  # Python, Go and OpenSSL
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
)
# Only certificates are copied: a bundle may also contain a private key.
CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w+/=\s]+-----END CERTIFICATE-----")


def build_environment(proxy: URL, directory: PurePath) -> dict[str, str]:
    return {
        **dict.fromkeys(PROXY_VARIABLES, str(proxy)),
        "NODE_USE_ENV_PROXY": "1",
        **dict.fromkeys(BUNDLE_VARIABLES, str(directory / BUNDLE)),
    }


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="modeltap-") as name:
        Path(name).chmod(0o755)  # the command may switch to another user
        yield Path(name)


def write_certificates(
    directory: Path, ca: bytes, ca_file: Path | None, environ: Mapping[str, str]
) -> None:
    """Write the interception CA, the previously trusted roots, and a bundle of both."""
    certificates: list[bytes] = []
    for source in _iterate_root_files(environ):
        with suppress(OSError):  # an unreadable file was not trusted by the application either
            certificates += CERTIFICATE.findall(source.read_bytes())
    if ca_file:  # already validated by the relay
        certificates += CERTIFICATE.findall(ca_file.read_bytes())
    roots = b"".join(dict.fromkeys(pem.replace(b"\r", b"") + b"\n" for pem in certificates))
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for name, content in {CA: ca, ROOTS: roots, BUNDLE: roots + ca}.items():
            with tempfile.NamedTemporaryFile(dir=directory, delete=False) as temporary_file:
                temporary_file.write(content)
            Path(temporary_file.name).chmod(0o644)
            Path(temporary_file.name).replace(
                directory / name
            )  # a running application may be reading it
    except OSError as error:
        raise InputError(f"cannot write certificates to {directory}: {error.strerror}") from None


def _iterate_root_files(environ: Mapping[str, str]) -> Iterator[Path]:
    default_paths = ssl.get_default_verify_paths()
    yield from (Path(default_paths.openssl_cafile), Path(certifi.where()))
    yield from (Path(environ[name]) for name in BUNDLE_VARIABLES if environ.get(name))
    for directory in filter(
        None, [default_paths.openssl_capath, *environ.get("SSL_CERT_DIR", "").split(":")]
    ):
        yield from sorted(Path(directory).glob("*.[0-9]"))  # OpenSSL's hashed file names
