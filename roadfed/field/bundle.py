"""A bundle: all that one machine needs to take part, and the limits that no run can lift.

bundle.toml       what `Bundle` holds
ca.pem            the testbed's authority
keys/NAME.pem     each identity's certificate and private key
broker/           where the machine has one: mosquitto.conf, with paths relative to the bundle, and its files
files/            users' model files and data sets, by name
state/            the machine's own ledgers, which are never overwritten
"""

import hashlib
import ssl
from datetime import datetime, timezone
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, Field, ValidationError

from broker.endpoint import Endpoint
from broker.topics import BACKHAUL, ROAD, address, name_of
from learning.documents import read_toml
from learning.errors import InputError
from learning.section import Section

FORMAT_VERSION = 1
MANIFEST, AUTHORITY, KEYS, BROKER, FILES, STATE = "bundle.toml", "ca.pem", "keys", "broker", "files", "state"


class Address(Section):
    host: str
    port: int = Field(ge=1, le=65535)


class Limits(Section):
    """What a machine decides for itself."""

    data: str | None = Field(
        default=None,
        description="Its holders' own records, on the machine. `{name}` stands for each one's name.",
    )
    datasets: str | None = Field(
        default=None, description="A folder on the machine with data sets that scenarios may name."
    )
    epsilon: float | None = Field(
        default=None, gt=0, description="The privacy cap for each of its holders, over all runs together."
    )
    delta: float = Field(default=1e-4, ge=0, lt=1, description="The same for delta, where `epsilon` is set.")
    locate: Literal["scenario", "reachability", "gpsd"] = Field(
        default="scenario",
        description="How its vehicles find their RSU: `scenario`, `reachability` or `gpsd`.",
    )
    reach: list[str] | None = Field(
        default=None,
        min_length=1,
        description="The RSUs that `reachability` and `gpsd` may choose. Unset, all.",
    )
    gpsd_port: int = Field(default=2947, ge=1, le=65535, description="Of the machine's own gpsd.")
    keepalive: int = Field(
        default=5, ge=1, le=3600, description="Seconds. A silent link is given up after about twice this."
    )


class Manifest(Section):
    format_version: int = FORMAT_VERSION
    machine: str
    valid_from: AwareDatetime
    valid_until: AwareDatetime
    """The time in which all of the bundle's certificates hold."""
    vehicles: tuple[str, ...] = ()
    rsus: tuple[str, ...] = ()
    broker: Address | None = None
    """The machine's own."""
    central: Address
    roadside: dict[str, Address] = Field(default_factory=dict)
    """By RSU, where it has a broker of its own."""
    positions: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """By RSU, its latitude and longitude."""
    limits: Limits = Limits()

    @property
    def nodes(self) -> frozenset[str]:
        return frozenset(
            [
                *(address("rsu", name) for name in self.rsus),
                *(address("vehicle", name) for name in self.vehicles),
            ]
        )


def key_file(identity: str) -> str:
    """Names may differ only in letter case, and a colon cannot be in every system's file names."""
    return f"{KEYS}/{identity.replace(':', '-')}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}.pem"


def client_context(authority: Path, key: Path) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=authority)
        context.load_cert_chain(key)
    except OSError as error:
        raise InputError(f"Cannot load {key} with {authority}: {error}. Deploy the bundle again.") from error
    return context


class Bundle:
    def __init__(self, path: Path) -> None:
        self.path, file = path, path / MANIFEST
        if not file.is_file():
            raise InputError(
                f"{path} is no bundle: it has no {MANIFEST}. They are in the testbed's bundles folder."
            )
        try:
            values = read_toml(file)
            if values.get("format_version") != FORMAT_VERSION:
                raise InputError(f"{file} has format {values.get('format_version')}. Upgrade roadfed.")
            self.manifest = Manifest.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{file}: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
        self.keys: dict[str, Path] = {}
        """Of identities that are not the bundle's own."""
        self._logins: dict[str, tuple[ssl.SSLContext, bytes]] = {}

    def check_clock(self) -> None:
        manifest, now = self.manifest, datetime.now(timezone.utc)
        if now < manifest.valid_from:
            raise InputError(
                f"This machine's clock says {now:%Y-%m-%d %H:%M} UTC, which is before its certificates were "
                f"issued ({manifest.valid_from:%Y-%m-%d}). Set the clock: sudo timedatectl set-ntp true."
            )
        if now > manifest.valid_until:
            raise InputError(
                f"The certificates in {self.path} expired on {manifest.valid_until:%Y-%m-%d}, by this "
                f"machine's clock ({now:%Y-%m-%d}). If that is right, provision and deploy again."
            )

    def brokers(self) -> list[Address]:
        """The central one first."""
        return list(dict.fromkeys([self.manifest.central, *self.manifest.roadside.values()]))

    def endpoint(self, identity: str, link: str) -> Endpoint:
        """A vehicle's link is named after its RSU, and an RSU's `road` is its own."""
        rsu = None if link == BACKHAUL else name_of(identity if link == ROAD else link)
        return self.login(identity, self.manifest.roadside.get(rsu or "", self.manifest.central))

    def login(self, identity: str, broker: Address) -> Endpoint:
        if identity not in self._logins:
            key = self.keys.get(identity, self.path / key_file(identity))
            self._logins[identity] = client_context(self.path / AUTHORITY, key), key.read_bytes()
        context, secret = self._logins[identity]
        keepalive = self.manifest.limits.keepalive
        return Endpoint(
            broker.host, broker.port, tls=context, versions=("5",), secret=secret, keepalive=keepalive
        )
