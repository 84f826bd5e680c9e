"""A certificate authority for the tests' own servers."""

import ssl
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

NAMES = ["localhost", "files.test", "api.test", "peer.test", "*.hosts.test"]
ADDRESSES = ["127.0.0.1", "::1"]


class Authority:
    """`root` and `root_key` are the CA. `cert` and `key` serve all of `names` and ADDRESSES."""

    def __init__(self, folder: Path, names: Sequence[str] = NAMES):
        self.root, self.cert, self.key = (folder / n for n in ("ca.pem", "leaf.pem", "leaf.key"))
        root_key, leaf_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        root = (
            _certificate(ISSUER, root_key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(SIGNS_CERTIFICATES, critical=True)
        )
        served = [*map(x509.DNSName, names), *(x509.IPAddress(ip_address(a)) for a in ADDRESSES)]
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(root_key.public_key())
        leaf = (
            _certificate("CN=interop origin", leaf_key)
            .add_extension(x509.SubjectAlternativeName(served), critical=False)
            .add_extension(issuer, critical=False)
        )
        pem = serialization.Encoding.PEM
        self.root.write_bytes(root.sign(root_key, hashes.SHA256()).public_bytes(pem))
        self.cert.write_bytes(leaf.sign(root_key, hashes.SHA256()).public_bytes(pem))
        pkcs8, plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        self.key.write_bytes(leaf_key.private_bytes(pem, pkcs8, plain))
        self.root_key = folder / "ca.key"
        self.root_key.write_bytes(root_key.private_bytes(pem, pkcs8, plain))

    def server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.cert, self.key)
        return context


def _certificate(subject: str, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer_name=x509.Name.from_rfc4514_string(ISSUER),
        subject_name=x509.Name.from_rfc4514_string(subject),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(days=7),
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


ISSUER = "CN=interop CA"
SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)
