"""The installation's certificate authority, with name constraints for the intercepted hosts."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address, ip_network
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from modeltap.receivers.proxy.intercept.hosts import is_ip_address
from modeltap.records.errors import InputError

KEY_FILE = "intercept-key.pem"
CA_DAYS, LEAF_DAYS = 3650, 30
CLOCK_SKEW = timedelta(days=1)


class CertificateAuthority:
    """Only the key is stored. The certificate is issued at each start, constrained to `names`.
    A certificate from an earlier start remains valid for the names that it lists."""

    def __init__(self, state_dir: Path, names: Sequence[str]) -> None:
        self._key = _load_or_create_key(state_dir / KEY_FILE)
        self._id = x509.SubjectKeyIdentifier.from_public_key(self._key.public_key())
        self._name = _build_name(f"modeltap interception {self._id.digest.hex()[:12]}")
        self.leaf_key = ec.generate_private_key(ec.SECP256R1())
        certificate = (
            self._create_builder(self._name, self._key, CA_DAYS)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_build_key_usage(ca=True), critical=True)
            .add_extension(_build_name_constraints(names), critical=True)
            .add_extension(self._id, critical=False)
            .sign(self._key, hashes.SHA256())
        )
        self.pem = certificate.public_bytes(serialization.Encoding.PEM)

    def issue_certificate(self, host: str) -> x509.Certificate:
        """Issue a server certificate for `host`, with the public key of `leaf_key`."""
        name = x509.IPAddress(ip_address(host)) if is_ip_address(host) else x509.DNSName(host)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(self._id)
        return (
            self._create_builder(_build_name("modeltap relay"), self.leaf_key, LEAF_DAYS)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(_build_key_usage(ca=False), critical=True)
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
            .add_extension(issuer, critical=False)
            .sign(self._key, hashes.SHA256())
        )

    def _create_builder(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, days: int
    ) -> x509.CertificateBuilder:
        now = datetime.now(UTC)
        return x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - CLOCK_SKEW,
            not_valid_after=now + timedelta(days),
        ).add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)


def _build_name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _build_key_usage(*, ca: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=not ca,
        key_cert_sign=ca,
        crl_sign=ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )


def _build_name_constraints(names: Sequence[str]) -> x509.NameConstraints:
    permitted = [
        x509.IPAddress(ip_network(n)) if is_ip_address(n) else x509.DNSName(n) for n in names
    ]
    # A name type without a constraint is unrestricted, so IP addresses are excluded explicitly.
    all_networks = [x509.IPAddress(ip_network(network)) for network in ("0.0.0.0/0", "::/0")]
    return x509.NameConstraints(permitted, None if any(map(is_ip_address, names)) else all_networks)


def _load_or_create_key(path: Path) -> ec.EllipticCurvePrivateKey:
    try:
        if not path.exists():
            _create_key(path)
        if path.stat().st_mode & 0o077:
            raise InputError(f"{path} is accessible to other users: delete it to create a new CA")
        with suppress(ValueError, TypeError):
            key = serialization.load_pem_private_key(path.read_bytes(), None)
            if isinstance(key, ec.EllipticCurvePrivateKey):
                return key
    except OSError as error:
        raise InputError(f"cannot store the CA key in {path.parent}: {error.strerror}") from None
    raise InputError(f"{path} is not a valid CA key: delete it to create a new CA")


def _create_key(path: Path) -> None:
    pem = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as temporary_file:  # mode 0600
        temporary_file.write(pem)
        os.fsync(temporary_file.fileno())
        with suppress(FileExistsError):  # concurrent processes all use the first key written
            os.link(temporary_file.name, path)
