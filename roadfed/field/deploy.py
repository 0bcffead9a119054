"""Bringing bundles to their machines, over the user's own ssh."""

import shlex
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from roadfed.field import delivery, programs
from roadfed.field.inventory import Inventory
from roadfed.field.machine import Machine
from roadfed.field.provision import BUNDLES, as_provisioned, locked

SSH = ("ssh", "-T", "-oBatchMode=yes", "-oConnectTimeout=10", "-oServerAliveInterval=10")
SSH_FAILED = 255
AT_ONCE = 32
LINES_OF_ERROR = 4

Job = Literal["refresh", "copy", "install"]
"""Only what provisioning wrote; also files and code, and a restart; also the requirements."""


@dataclass(frozen=True)
class Outcome:
    done: bool
    message: str


def deploy(
    testbed: Path, files: Sequence[Path] = (), machines: Sequence[str] = (), install: bool = True
) -> dict[str, Outcome]:
    """To `machines`, or else to all. One that fails does not stop the others."""
    with locked(testbed):
        inventory = as_provisioned(testbed)
        names = list(dict.fromkeys(machines or inventory.machines))
        for name in names:
            inventory.machine(name)
        named = delivery.by_name(files, testbed)
        for name in names:
            delivery.keep(testbed / BUNDLES / name, named)
        # Still locked: a slow delivery must not land after a revocation, with the older list in it.
        return deliver(testbed, inventory, names, "install" if install else "copy")


def deliver(testbed: Path, inventory: Inventory, names: Iterable[str], job: Job) -> dict[str, Outcome]:
    def to(name: str) -> tuple[str, Outcome]:
        machine, bundle = inventory.machines[name], testbed / BUNDLES / name
        return name, _over_ssh(name, machine, bundle, job) if machine.ssh else _in_place(name, bundle, job)

    with ThreadPoolExecutor(AT_ONCE) as pool:
        return dict(pool.map(to, dict.fromkeys(names)))


def _in_place(name: str, bundle: Path, job: Job) -> Outcome:
    if job == "refresh":
        return Outcome(True, "Updated where it lies.")
    launcher, unit = (bundle.resolve() / file for file in (programs.LAUNCHER, programs.unit_file(name)))
    return Outcome(
        True,
        f"It is on this machine. Start it with {shlex.quote(str(launcher))}, or as a service: "
        f"systemctl --user enable --now {shlex.quote(str(unit))}",
    )


def _over_ssh(name: str, machine: Machine, bundle: Path, job: Job) -> Outcome:
    command = [*SSH, "--", str(machine.ssh), _remote_command(name, machine, job)]
    # Files, not pipes: nobody reads them while the delivery is being written.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out, stderr=err) as ssh:
                assert ssh.stdin
                with suppress(BrokenPipeError), ssh.stdin:  # What ssh printed says why.
                    delivery.pack(ssh.stdin, bundle, whole=job != "refresh")
        except OSError as error:
            return Outcome(False, f"Cannot send it: {error}.")
        out.seek(0)
        err.seek(0)
        said, errors = _lines(out.read()), _lines(err.read())
    if ssh.returncode == 0 and said:
        return Outcome(True, said[-1])
    why = "\n".join(errors[-LINES_OF_ERROR:]) or f"ssh ended with status {ssh.returncode}."
    if ssh.returncode == SSH_FAILED:
        why = f"Cannot reach it: {why.rstrip('.')}. `ssh {machine.ssh}` must log in without a question."
    return Outcome(False, why)


def _remote_command(name: str, machine: Machine, job: Job) -> str:
    """Unpacks inside the bundle's folder, from where files can be renamed into place."""
    arguments = f"{programs.unit_file(name)} {programs.shell_program(machine.python)} {job}"
    steps = (
        "umask 077",
        f"folder={programs.shell_path(machine.folder)}",
        'mkdir -p "$folder"',
        'new=$(mktemp -d "$folder/.part-XXXXXX")',
        'trap "rm -rf \\"\\$new\\"" EXIT',
        'cd "$new"',
        "tar -x -m -o -f -",
        f"sh ./{delivery.INSTALLER.name} {arguments}",
    )
    # The login shell need not be a POSIX one.
    return shlex.join(["sh", "-c", " && ".join(steps)])


def _lines(output: bytes) -> list[str]:
    """Without control characters, since another machine's words end up on the operator's terminal."""
    lines = output.decode(errors="replace").splitlines()
    return [text for line in lines if (text := "".join(filter(str.isprintable, line)).strip())]
