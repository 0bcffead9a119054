"""What starts a machine's programs: Mosquitto's configuration, the launcher and the systemd unit."""

import re
import shlex
import sys
from pathlib import Path

from broker.mosquitto import LIMITS, LOOPBACK
from roadfed.field.bundle import AUTHORITY, BROKER, Address
from roadfed.field.machine import Machine, is_loopback

LAUNCHER = "run"
BROKER_CONFIGURATION, BROKER_KEY = f"{BROKER}/mosquitto.conf", f"{BROKER}/server.pem"
BROKER_ACL, BROKER_REVOCATIONS = f"{BROKER}/acl", f"{BROKER}/crl.pem"

GENERAL = f"""\
# Written by `roadfed provision`. Paths are relative to the bundle.
allow_anonymous false
acl_file {BROKER_ACL}
persistence false
persistent_client_expiration 1d
set_tcp_nodelay true
{LIMITS}\
log_dest stderr
log_type error
"""
# TLS is a setting of each listener. The version is the lowest allowed.
LISTENER = f"""
listener {{where}}
cafile {AUTHORITY}
certfile {BROKER_KEY}
keyfile {BROKER_KEY}
crlfile {BROKER_REVOCATIONS}
tls_version tlsv1.2
require_certificate true
use_identity_as_username true
"""
SCRIPT = """\
#!/bin/sh
# Runs this machine's nodes, and its broker if it has one.
cd -- "$(dirname -- "$0")" || exit
python={python}
if [ -x venv/bin/python ]; then python="$PWD/venv/bin/python"; fi
export PYTHONPATH="$PWD/lib${{PYTHONPATH:+:$PYTHONPATH}}"
exec "$python" -m roadfed node . "$@"
"""
# systemd refuses some characters in a program's path that it takes in an argument: hence /bin/sh.
UNIT = """\
[Unit]
Description=roadfed machine {name}
StartLimitIntervalSec=0

[Service]
ExecStart=/bin/sh "{launcher}"
Restart=always
RestartSec=5
# SIGTERM goes to the agent alone, so that its nodes can say goodbye before the broker stops.
KillMode=mixed
UMask=0077

[Install]
WantedBy=default.target
"""


def broker_configuration(broker: Address) -> str:
    listeners = [str(broker.port)]
    if is_loopback(broker.host):
        # Whoever starts a broker looks for it at 127.0.0.1, whichever loopback address it is known by.
        hosts = dict.fromkeys([LOOPBACK, LOOPBACK if broker.host == "localhost" else broker.host])
        listeners = [f"{broker.port} {host}" for host in hosts]
    return GENERAL + "".join(LISTENER.format(where=where) for where in listeners)


def launcher(machine: Machine) -> str:
    return SCRIPT.format(python=shell_program(machine.python if machine.ssh else sys.executable))


def unit_file(name: str) -> str:
    return f"roadfed-{name}.service"


def unit(name: str, machine: Machine, bundle: Path) -> str:
    folder = machine.folder if machine.ssh else str(bundle.resolve())
    text = re.sub(r'[\x00-\x1f\x7f\\"]', lambda match: f"\\x{ord(match[0]):02x}", folder.removeprefix("~/"))
    home = "" if folder.startswith("/") else "%h/"
    return UNIT.format(name=name, launcher=f"{home}{text.replace('%', '%%').replace('$', '$$')}/{LAUNCHER}")


def shell_path(path: str) -> str:
    """One word for a machine's shell. A relative path starts at its user's home."""
    return shlex.quote(path) if path.startswith("/") else f'"$HOME"/{shlex.quote(path.removeprefix("~/"))}'


def shell_program(program: str) -> str:
    return shell_path(program) if "/" in program else shlex.quote(program)
