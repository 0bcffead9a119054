"""One machine's table in an inventory. What goes on to ssh, a shell or a configuration is checked here."""

import ipaddress
import re
from typing import Annotated

from pydantic import Field, field_validator

from roadfed.field.bundle import Address, Limits

LABEL = r"[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?"
# Resolvers take a name that ends in a number for an IP address in some older spelling.
HOST_NAME = rf"(?=.{{1,253}}$)(?:{LABEL}\.)*(?!\d+$){LABEL}"
DESTINATION = r"(?:ssh://)?(?:\w[\w.@+-]*@)?[\w\[:][\w.:\[\]-]*"

Latitude = Annotated[float, Field(ge=-90, le=90)]
Longitude = Annotated[float, Field(ge=-180, le=180)]


class Machine(Limits):
    host: str | None = None
    port: int = Field(default=8883, ge=1, le=65535)
    ssh: str | None = None
    folder: str = ""
    python: str = "python3"
    rsus: list[str] = Field(default_factory=list)
    position: tuple[Latitude, Longitude] | None = None
    vehicles: list[str] = Field(default_factory=list)

    @field_validator("host")
    @classmethod
    def _is_a_host(cls, host: str) -> str:
        if (ip := ip_of(host)) is None and re.fullmatch(HOST_NAME, host, re.ASCII | re.IGNORECASE):
            return host.lower()
        if ip is None or "%" in host:
            raise ValueError("should be a host name or an IP address, with no scheme, user or port")
        if ip.is_unspecified or ip.is_multicast:
            raise ValueError("should be the address by which the other machines reach this one")
        return str(ip)

    @field_validator("ssh")
    @classmethod
    def _is_a_destination(cls, ssh: str) -> str:
        if not re.fullmatch(DESTINATION, ssh, re.ASCII):
            raise ValueError("should be host, user@host or ssh://user@host:port. Options go in ~/.ssh/config")
        return ssh

    @field_validator("folder", "python")
    @classmethod
    def _is_a_path(cls, path: str) -> str:
        # A colon would split PYTHONPATH, and shells do not agree on a quoted backslash or exclamation mark.
        if not path.isprintable() or re.search(r"^$|^-|^~(?!/)|[:\\!]", path):
            raise ValueError("should be a path such as /opt/name or ~/name, on one line and without : \\ !")
        return path

    @property
    def address(self) -> Address:
        """Of its broker, if it has one."""
        return Address(host=str(self.host), port=self.port)

    @property
    def limits(self) -> Limits:
        return Limits(**self.model_dump(include=set(Limits.model_fields)))


def ip_of(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    return ip.is_loopback if (ip := ip_of(host)) else host == "localhost"
