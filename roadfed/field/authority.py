"""A testbed's certificate authority, and its record of what it has issued and revoked."""

from collections.abc import Collection
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from pydantic import AwareDatetime, BaseModel, TypeAdapter

from broker.topics import name_of, role_of
from learning.errors import InputError
from roadfed.field import certificates
from roadfed.field.certificates import Credential
from roadfed.field.private import write_private

CERTIFICATE, KEY, RECORD, REVOCATIONS = "ca.pem", "ca.key", "issued.json", "crl.pem"
RENEWAL = timedelta(days=30)
TEMPORARY_DAYS = 7


class Holder(NamedTuple):
    machine: str
    identity: str
    """A broker's is `broker:HOST`."""


class Entry(BaseModel):
    machine: str
    identity: str
    serial: str
    """In hexadecimal, as OpenSSL shows it."""
    expires: AwareDatetime
    revoked: AwareDatetime | None = None

    @property
    def holder(self) -> Holder:
        return Holder(self.machine, self.identity)


ENTRIES = TypeAdapter(list[Entry])


class Authority:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.own = Credential.load((path / CERTIFICATE).read_bytes() + (path / KEY).read_bytes())
            self.entries = ENTRIES.validate_json((path / RECORD).read_bytes())
        except OSError as error:
            raise InputError(f"Cannot read the CA's {error.filename}: {error.strerror}.") from error
        except (ValueError, TypeError) as error:
            raise InputError(
                f"The CA in {path} is damaged. Restore it from a copy, or provision into a new folder."
            ) from error

    @classmethod
    def create(cls, path: Path) -> "Authority":
        own = certificates.new_authority()
        for name, data in {KEY: own.key_pem(), RECORD: b"[]\n", CERTIFICATE: own.certificate_pem()}.items():
            write_private(path, name, data)
        return cls(path)

    def issue_temporary(self, identity: str) -> bytes:
        """A client's certificate and key, for an emulated node. It is not recorded, so cannot be revoked."""
        try:
            return certificates.for_client(self.own, identity, TEMPORARY_DAYS).pem()
        except ValueError as error:
            raise InputError(f"{identity} is too long for a certificate, whose limit is 64.") from error

    def provide(self, holder: Holder, file: Path, days: int) -> Credential:
        """What `file` holds if that is still good, or else a new one.

        A certificate that is replaced stays valid, so that its machine works until it is next deployed.
        """
        with suppress(FileNotFoundError, ValueError, TypeError):
            kept = Credential.load(file.read_bytes())
            entry = self._entry(holder, kept)
            if entry.expires > certificates.now() + RENEWAL and entry in self.entries:
                return kept
        if role_of(holder.identity) == "broker":
            issued = certificates.for_broker(self.own, name_of(holder.identity), days)
        else:
            issued = certificates.for_client(self.own, holder.identity, days)
        self.entries.append(self._entry(holder, issued))
        return issued

    def revoked(self, holders: Collection[Holder]) -> list[Holder]:
        """Those that were revoked on that machine, or everywhere, and have had no certificate since."""
        valid = {entry.holder for entry in self.entries if not entry.revoked}
        gone = {entry.holder for entry in self.entries} - valid
        nowhere = {holder.identity for holder in gone} - {holder.identity for holder in valid}
        return [holder for holder in holders if holder in gone or holder.identity in nowhere]

    def revoke_all_but(self, holders: Collection[Holder]) -> None:
        for entry in self.entries:
            if entry.holder not in holders:
                entry.revoked = entry.revoked or certificates.now()

    def save(self) -> bytes:
        """Returns the revocation list. It is signed again only when it changes: that restarts brokers."""
        write_private(self.path, RECORD, ENTRIES.dump_json(self.entries, indent=1) + b"\n")
        revoked = {int(entry.serial, 16): entry.revoked for entry in self.entries if entry.revoked}
        with suppress(FileNotFoundError, ValueError):
            pem = (self.path / REVOCATIONS).read_bytes()
            if {listed.serial_number for listed in x509.load_pem_x509_crl(pem)} == revoked.keys():
                return pem
        pem = certificates.revocation_list(self.own, revoked)
        write_private(self.path, REVOCATIONS, pem)
        return pem

    @staticmethod
    def _entry(holder: Holder, credential: Credential) -> Entry:
        serial, expires = credential.certificate.serial_number, credential.certificate.not_valid_after_utc
        return Entry(machine=holder.machine, identity=holder.identity, serial=f"{serial:X}", expires=expires)
