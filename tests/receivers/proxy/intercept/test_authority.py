"""OpenSSL verifies the certificates in in-memory handshakes."""

import ssl
from contextlib import suppress

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from modeltap.config.settings import Settings
from modeltap.receivers.proxy.intercept.authority import KEY_FILE, CertificateAuthority
from modeltap.receivers.proxy.intercept.hosts import HostMatcher
from modeltap.records.errors import InputError


@pytest.fixture
def handshake(tmp_path):
    def perform_handshake(authority, host, trusted_pem):
        key = authority.leaf_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        leaf = tmp_path / "leaf.pem"
        leaf.write_bytes(key + authority.issue_certificate(host).public_bytes(Encoding.PEM))
        server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        server_context.load_cert_chain(leaf)
        client_context = ssl.create_default_context(cadata=trusted_pem.decode())
        to_server, to_client = ssl.MemoryBIO(), ssl.MemoryBIO()
        client = client_context.wrap_bio(to_client, to_server, server_hostname=host)
        for peer in client, server_context.wrap_bio(to_server, to_client, server_side=True):
            with suppress(ssl.SSLWantReadError):
                peer.do_handshake()
        client.do_handshake()
        return client.getpeercert()["subjectAltName"][0][1]

    return perform_handshake


@pytest.mark.parametrize("extra_hosts", [(), ("10.0.0.1",)])
def test_ca_is_constrained_to_intercepted_names(tmp_path, handshake, extra_hosts):
    authority = CertificateAuthority(
        tmp_path, HostMatcher(Settings(intercept_hosts=extra_hosts), []).names
    )
    for host in "api.anthropic.com", "shop.openai.azure.com", *extra_hosts:
        assert handshake(authority, host, authority.pem) == host
    for host in "shop.test", "s3.amazonaws.com", "storage.googleapis.com", "10.0.0.2", "::1":
        with pytest.raises(ssl.SSLCertVerificationError, match="subtree violation"):
            handshake(authority, host, authority.pem)


def test_ca_is_persistent_and_unique_per_state_directory(tmp_path, handshake):
    trusted_pem = CertificateAuthority(tmp_path, ["a.test"]).pem
    assert (
        handshake(CertificateAuthority(tmp_path, ["a.test", "b.test"]), "a.test", trusted_pem)
        == "a.test"
    )
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(CertificateAuthority(tmp_path / "another", ["a.test"]), "a.test", trusted_pem)


def test_key_requires_owner_only_permissions(tmp_path):
    CertificateAuthority(tmp_path, ["a.test"])
    (key,) = tmp_path.iterdir()
    assert key.stat().st_mode & 0o777 == 0o600
    key.chmod(0o644)
    with pytest.raises(InputError, match="accessible to other users"):
        CertificateAuthority(tmp_path, ["a.test"])


def test_corrupt_key_is_reported_and_not_overwritten(tmp_path):
    (key := tmp_path / KEY_FILE).touch(0o600)
    key.write_text("half a key")
    with pytest.raises(InputError, match="not a valid CA key"):
        CertificateAuthority(tmp_path, ["a.test"])
    assert key.read_text() == "half a key"
