"""Where a broker is and how to get in: `mqtt[s]://[user[:password]@]host[:port][?ca=&cert=&key=&mqtt=]`."""

import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from broker.errors import BrokerError

PORTS = {"mqtt": 1883, "mqtts": 8883}
VERSIONS = ("5", "3.1.1")
MAX_PACKET_BYTES = 16 * 2**20
MOST_IN_FLIGHT = 1000
"""Messages that a broker may send to a client before any is acknowledged."""
FORM = "Write mqtt://host:port or mqtts://user@host:port?ca=FILE. Percent-encode any / ? # in a password."


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = None
    versions: tuple[str, ...] = VERSIONS
    """MQTT versions to try. Connections use the first."""
    secret: bytes = field(default=b"", repr=False)
    """Goes into client identifiers. Whoever could guess one could throw that client off the broker."""
    keepalive: int = 30

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def parse_url(url: str) -> Endpoint:
    # No message here quotes the URL, which may hold a password.
    try:
        parts = urlsplit(url if "://" in url else f"mqtt://{url}")
        port = parts.port
    except ValueError:
        raise BrokerError(f"The broker URL has no valid host and port. {FORM}") from None
    options = dict(parse_qsl(parts.query.replace("+", "%2B"), keep_blank_values=True))
    if parts.scheme not in PORTS or not parts.hostname or parts.path.strip("/") or parts.fragment:
        raise BrokerError(f"The broker URL is not understood. {FORM}")
    if options.keys() - {"ca", "cert", "key", "mqtt"} or options.get("mqtt", "5") not in VERSIONS:
        raise BrokerError("The broker URL takes the options ca, cert, key, and mqtt=5 or mqtt=3.1.1.")
    files = {key: Path(value).expanduser() for key, value in options.items() if key != "mqtt"}
    if files and parts.scheme != "mqtts":
        raise BrokerError("The broker URL names certificates but is not encrypted. Start it with mqtts://.")
    return Endpoint(
        parts.hostname,
        port or PORTS[parts.scheme],
        unquote(parts.username) if parts.username else None,
        unquote(parts.password) if parts.password else os.environ.get("ROADFED_BROKER_PASSWORD"),
        _tls(files) if parts.scheme == "mqtts" else None,
        (options["mqtt"],) if "mqtt" in options else VERSIONS,
    )


def _tls(files: dict[str, Path]) -> ssl.SSLContext:
    if "key" in files and "cert" not in files:
        raise BrokerError("The broker URL names a key but no cert.")
    try:
        context = ssl.create_default_context(cafile=files.get("ca"))
        if "cert" in files:
            context.load_cert_chain(files["cert"], files.get("key"))
    except OSError as error:
        raise BrokerError(f"Cannot load {', '.join(map(str, files.values()))}: {error}") from error
    return context
