"""Throwaway keys for one API server."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from typing import NamedTuple

from moorage.sandbox.errors import missing_extra

_VALIDITY = timedelta(days=365)
_CLOCK_SLACK = timedelta(hours=1)


class Keys(NamedTuple):
    """All in PEM. The certificate is its own authority."""

    certificate: bytes
    serving_key: bytes
    token_signing_key: bytes


def generate_keys(address: str) -> Keys:
    try:
        from cryptography import x509
        from cryptography.hazmat.primitives import hashes, serialization
        from cryptography.hazmat.primitives.asymmetric import ec
    except ImportError:
        raise missing_extra("cryptography") from None

    serving, signing = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    name = x509.Name.from_rfc4514_string("CN=moorage-sandbox")
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(serving.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SLACK)
        .not_valid_after(now + _VALIDITY)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address(address))]), False)
        .sign(serving, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    plain = (pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    return Keys(
        certificate.public_bytes(pem), serving.private_bytes(*plain), signing.private_bytes(*plain)
    )
