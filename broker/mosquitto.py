"""A private Mosquitto: on loopback, behind a password that only this run knows, and gone when the run is."""

import logging
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from broker.endpoint import MAX_PACKET_BYTES, MOST_IN_FLIGHT, Endpoint
from broker.errors import BrokerError

LOOPBACK = "127.0.0.1"
START_TIMEOUT = 10.0
WATCH_EVERY = 0.1
# Packages put the broker where only root's PATH looks.
HOMES = ("/usr/sbin", "/usr/local/sbin", "/opt/homebrew/sbin", r"C:\Program Files\mosquitto")
# For each client. Without a limit on what is in flight, nothing counts as queued and no limit applies.
LIMITS = f"""\
max_packet_size {MAX_PACKET_BYTES}
max_inflight_messages {MOST_IN_FLIGHT}
max_inflight_bytes {64 * 2**20}
max_queued_messages 10000
max_queued_bytes {192 * 2**20}
"""
CONFIGURATION = (
    LIMITS
    + """\
listener {port} {host}
password_file passwords
allow_anonymous false
persistence false
set_tcp_nodelay true
log_dest stderr
log_type error
"""
)

log = logging.getLogger("roadfed.mqtt")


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
    """If it dies, it is started again on the same port."""
    endpoint = Endpoint(LOOPBACK, free_port(), "roadfed", secrets.token_urlsafe(24))
    configuration = CONFIGURATION.format(host=endpoint.host, port=endpoint.port)
    running, over = ExitStack(), threading.Event()

    def start() -> "subprocess.Popen[bytes]":
        running.close()
        return running.enter_context(
            mosquitto(configuration, endpoint.port, {"roadfed": str(endpoint.password)})
        )

    def keep_up(process: "subprocess.Popen[bytes]") -> None:
        said = ""
        while not over.wait(WATCH_EVERY):
            if process.poll() is None:
                continue
            try:
                process, said = start(), ""
                log.warning("The private broker stopped, and has been started again.")
            except (BrokerError, OSError, subprocess.CalledProcessError) as error:
                if not said:
                    log.warning("The private broker stopped. %s", said := str(error))

    with running:
        watch = threading.Thread(target=keep_up, args=(start(),), name="roadfed-broker", daemon=True)
        watch.start()
        try:
            yield endpoint
        finally:
            over.set()
            watch.join()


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
    with tempfile.TemporaryDirectory(prefix="roadfed-") as name, tempfile.TemporaryFile("w+") as output:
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
            stdout=output,
            stderr=output,
            start_new_session=True,  # Ctrl-C must reach the run first, so that nodes can say goodbye.
        ) as process:
            if not _listens(port, process):
                output.seek(0)
                raise BrokerError(f"Mosquitto did not start: {output.read().strip() or 'it gave no reason'}")
            # It has read its files. Deleted now, they cannot be left behind, whichever processes are killed.
            shutil.rmtree(folder, ignore_errors=True)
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
