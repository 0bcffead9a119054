"""Why a connection to a broker failed, in a sentence that says how to mend it."""

import socket
import ssl
from datetime import datetime, timezone

from broker.endpoint import Endpoint

PATIENCE = 2.0
# By what OpenSSL or the broker says. The first that fits is taken.
CAUSES = {
    "not yet valid": "Its certificate is not valid yet by this machine's clock, which says {now}",
    "certificate has expired": "Its certificate has expired, or this machine's clock is wrong: it says {now}",
    "certificate verify failed": (
        "Name the broker's CA with ?ca=FILE, and use the host name that its certificate has. "
        "On a testbed, deploy both machines from the same folder"
    ),
    "certificate revoked": "It says that this certificate has been revoked",
    "certificate expired": (
        "It says that this certificate has expired: run `roadfed provision` again, or set the broker's clock"
    ),
    "bad certificate": "It takes this certificate for not valid yet, so the broker's clock may be behind",
    "unknown ca": "It does not know the authority that issued this certificate",
    "decrypt error": "It does not know the authority that issued this certificate",
    "certificate required": "It wants a client certificate (?cert=&key=)",
    "authorized": "Give mqtt://user@host, with the password in ROADFED_BROKER_PASSWORD",
    "password": "Give mqtt://user@host, with the password in ROADFED_BROKER_PASSWORD",
    "connection refused": "Nothing listens there. Check the host and port, and that the broker is running",
}
OTHERWISE = (
    "Check the host and port, and whether it wants TLS (mqtts://) or a client certificate (?cert=&key=)"
)
HUNG_UP = "it hung up"


def diagnose(endpoint: Endpoint, problem: str) -> str:
    """This may block: under TLS 1.3 a refusal comes after the handshake, and paho does not pass it on."""
    if problem == HUNG_UP and endpoint.tls:
        try:
            with (
                socket.create_connection((endpoint.host, endpoint.port), PATIENCE) as plain,
                endpoint.tls.wrap_socket(plain, server_hostname=endpoint.host) as secured,
            ):
                secured.recv(1)
        except ssl.SSLError as error:
            problem = str(error)
        except OSError:
            pass
    advice = next((text for sign, text in CAUSES.items() if sign in problem.lower()), OTHERWISE)
    now = f"{datetime.now(timezone.utc):%Y-%m-%d %H:%M} UTC"
    return f"Cannot use the broker at {endpoint}: {problem}. {advice.format(now=now)}."
