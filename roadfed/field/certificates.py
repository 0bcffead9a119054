"""The certificates of a testbed, with the extensions that strict verification asks for."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from roadfed.field.machine import ip_of

AUTHORITY_DAYS = 30 * 365
BACKDATING = timedelta(days=1)  # Boards' clocks disagree.


def now() -> datetime:
    return datetime.now(timezone.utc).replace(microsecond=0)


@dataclass(frozen=True)
class Credential:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def load(cls, pem: bytes) -> "Credential":
        certificate, key = x509.load_pem_x509_certificate(pem), load_pem_private_key(pem, None)
        if not isinstance(key, ec.EllipticCurvePrivateKey) or key.public_key() != certificate.public_key():
            raise ValueError("the key is not the certificate's")
        return cls(certificate, key)

    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(Encoding.PEM)

    def key_pem(self) -> bytes:
        return self.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())

    def pem(self) -> bytes:
        return self.certificate_pem() + self.key_pem()


def new_authority() -> Credential:
    # With a name of its own, another testbed's certificate is one of an unknown CA, and no bad signature.
    return _issue(f"roadfed testbed {secrets.token_hex(4)}", AUTHORITY_DAYS, None)


def for_client(authority: Credential, identity: str, days: int) -> Credential:
    return _issue(identity, days, authority, x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]))


def for_broker(authority: Credential, host: str, days: int) -> Credential:
    names = x509.SubjectAlternativeName([x509.IPAddress(ip) if (ip := ip_of(host)) else x509.DNSName(host)])
    purpose = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    return _issue("roadfed broker", days, authority, purpose, names)


def revocation_list(authority: Credential, revoked: Mapping[int, datetime]) -> bytes:
    # A broker refuses everyone while its clock is outside the list's dates, so they are the CA's own.
    builder = x509.CertificateRevocationListBuilder(
        issuer_name=authority.certificate.subject,
        last_update=authority.certificate.not_valid_before_utc.replace(tzinfo=None),
        next_update=authority.certificate.not_valid_after_utc.replace(tzinfo=None),
    )
    builder = builder.add_extension(_signed_by(authority.key), critical=False)
    builder = builder.add_extension(x509.CRLNumber(len(revoked)), critical=False)
    for serial, when in revoked.items():
        entry = x509.RevokedCertificateBuilder().serial_number(serial).revocation_date(when)
        builder = builder.add_revoked_certificate(entry.build())
    return builder.sign(authority.key, hashes.SHA256()).public_bytes(Encoding.PEM)


def _signed_by(key: ec.EllipticCurvePrivateKey) -> x509.AuthorityKeyIdentifier:
    return x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key())


def _issue(name: str, days: int, issuer: Credential | None, *extensions: x509.ExtensionType) -> Credential:
    key, is_authority = ec.generate_private_key(ec.SECP256R1()), issuer is None
    signer = issuer.key if issuer else key
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    usage = x509.KeyUsage(
        digital_signature=not is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        encipher_only=False,
        decipher_only=False,
    )
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer.certificate.subject if issuer else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now() - BACKDATING)
        .not_valid_after(now() + timedelta(days=days))
        .add_extension(x509.BasicConstraints(is_authority, 0 if is_authority else None), critical=True)
        .add_extension(usage, critical=True)
    )
    own_key = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    for extension in (own_key, _signed_by(signer), *extensions):
        builder = builder.add_extension(extension, critical=False)
    return Credential(builder.sign(signer, hashes.SHA256()), key)
