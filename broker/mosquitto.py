"""A private Mosquitto: on loopback, behind a password that only this run knows, and gone when the run is."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from broker.endpoint import Endpoint
from broker.errors import BrokerError

LOOPBACK = "127.0.0.1"
START_TIMEOUT = 10.0
# Packages put the broker where only root's PATH looks.
HOMES = ("/usr/sbin", "/usr/local/sbin", "/opt/homebrew/sbin", r"C:\Program Files\mosquitto")
CONFIGURATION = """\
listener {port} {host}
password_file passwords
allow_anonymous false
persistence false
set_tcp_nodelay true
max_queued_messages 0
max_inflight_messages 0
log_dest stderr
log_type error
"""


def find_program(name: str) -> str:
    if found := shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), *HOMES])):
        return found
    raise BrokerError(
        f"This needs Mosquitto, and {name} was not found. Install it with `sudo apt install mosquitto`, "
        "`sudo dnf install mosquitto` or `brew install mosquitto`, or name a broker with --broker URL."
    )


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def private_mosquitto() -> Iterator[Endpoint]:
    endpoint = Endpoint(LOOPBACK, free_port(), "roadfed", secrets.token_urlsafe(24))
    configuration = CONFIGURATION.format(host=endpoint.host, port=endpoint.port)
    with mosquitto(configuration, endpoint.port, {"roadfed": str(endpoint.password)}):
        yield endpoint


@contextmanager
def mosquitto(
    configuration: str, port: int, passwords: dict[str, str] | None = None, home: Path | None = None
) -> Iterator["subprocess.Popen[bytes]"]:
    """Run a broker in `home`, or else in a private folder that has `passwords` as the file of that name."""
    program = find_program("mosquitto")
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        # Another's listener would pass for ours.
        raise BrokerError(
            f"Mosquitto did not start: port {port}: {os.strerror(error.errno or 0)}."
        ) from error
    with tempfile.TemporaryDirectory(prefix="roadfed-") as name, tempfile.TemporaryFile("w+") as log:
        folder = Path(name)
        if passwords:
            # Hashed in the file, because a password on a command line shows in the process list.
            (folder / "passwords").touch(0o600)
            (folder / "passwords").write_text("".join(f"{user}:{word}\n" for user, word in passwords.items()))
            hasher = find_program("mosquitto_passwd")
            subprocess.run([hasher, "-U", "passwords"], cwd=folder, check=True, capture_output=True)
        # Started by root, Mosquitto would become another user, who cannot read this folder.
        own_user = "user root\n" if os.name == "posix" and os.geteuid() == 0 else ""
        (folder / "mosquitto.conf").write_text(own_user + configuration)
        keeper = [sys.executable, "-I", str(Path(__file__).with_name("keeper.py")), name]
        with subprocess.Popen(
            [*keeper, program, "-c", str(folder / "mosquitto.conf")],
            cwd=home or folder,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,  # Ctrl-C must reach the run first, so that nodes can say goodbye.
        ) as process:
            if not _listens(port, process):
                log.seek(0)
                raise BrokerError(f"Mosquitto did not start: {log.read().strip() or 'it gave no reason'}")
            yield process


def _listens(port: int, process: "subprocess.Popen[bytes]") -> bool:
    give_up = time.monotonic() + START_TIMEOUT
    while process.poll() is None and time.monotonic() < give_up:
        try:
            socket.create_connection((LOOPBACK, port), timeout=1).close()
        except OSError:
            time.sleep(0.01)
        else:
            return True
    return False
