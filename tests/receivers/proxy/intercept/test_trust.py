import ssl

import pytest
import trustme

from modeltap.receivers.proxy.intercept import trust
from modeltap.records.errors import InputError

INTERCEPT_CA, PRIVATE_CA, UPSTREAM_CA = (trustme.CA() for _ in range(3))


def test_bundle_contains_existing_roots_and_no_private_key(tmp_path):
    key_and_certificate = PRIVATE_CA.private_key_pem.bytes() + PRIVATE_CA.cert_pem.bytes()
    (tmp_path / "own.pem").write_bytes(
        b"\xef\xbb\xbf" + key_and_certificate.replace(b"\n", b"\r\n").strip()
    )
    UPSTREAM_CA.cert_pem.write_to_path(tmp_path / "upstream.pem")
    environ = {"AWS_CA_BUNDLE": str(tmp_path / "own.pem"), "SSL_CERT_FILE": str(tmp_path / "gone")}
    directory = tmp_path / "trust"
    trust.write_certificates(
        directory, INTERCEPT_CA.cert_pem.bytes(), tmp_path / "upstream.pem", environ
    )

    roots, bundle = ((directory / name).read_bytes() for name in (trust.ROOTS, trust.BUNDLE))
    assert all(ca.cert_pem.bytes() in bundle for ca in (INTERCEPT_CA, PRIVATE_CA, UPSTREAM_CA))
    assert INTERCEPT_CA.cert_pem.bytes() not in roots  # the relay must not trust its own CA
    assert b"PRIVATE KEY" not in bundle
    assert len(ssl.create_default_context(cafile=directory / trust.BUNDLE).get_ca_certs()) > 50
    assert [file.stat().st_mode & 0o777 for file in directory.iterdir()] == [0o644] * 3


def test_unwritable_directory_is_reported(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"cannot write certificates to .*file"):
        trust.write_certificates(tmp_path / "file", b"", None, {})
