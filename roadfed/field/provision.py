"""From an inventory to a testbed folder.

testbed.toml      the inventory
authority/        the CA's certificate and key, and its record; in no bundle
bundles/NAME/     each machine's bundle
operator/         the bundle with which `roadfed run` is the cloud
"""

import os
import shlex
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

import tomlkit
from filelock import FileLock

from broker.topics import CLOUD, address, is_vehicle, name_of
from learning.errors import InputError
from learning.text import read_text
from roadfed.field import programs
from roadfed.field.access import ACL
from roadfed.field.authority import Authority, Holder
from roadfed.field.bundle import AUTHORITY, BROKER, KEYS, MANIFEST, Limits, Manifest, key_file
from roadfed.field.inventory import INVENTORY, Inventory, parse_inventory, read_inventory, shown
from roadfed.field.private import write_private

AUTHORITY_FOLDER, BUNDLES, OPERATOR = "authority", "bundles", "operator"
PROVISIONED = (MANIFEST, AUTHORITY, programs.LAUNCHER, programs.unit_file("*"), f"{KEYS}/*", f"{BROKER}/*")
"""Patterns for all that provisioning writes in a bundle, and so may remove."""
APPLIED = f"{AUTHORITY_FOLDER}/provisioned.toml"
"""The inventory from which the bundles were last written."""


def provision(inventory: Path, out: Path) -> list[str]:
    """Make a testbed in `out`, or bring the one there up to date. Returns the names of its machines."""
    text = read_text(inventory)
    wanted = parse_inventory(text, inventory)
    with _writing(out):
        if not os.path.lexists(out) or (out.is_dir() and not any(out.iterdir())):
            Authority.create(out / AUTHORITY_FOLDER)
            write_private(out, INVENTORY, text.encode())
        elif not _is_testbed(out):
            raise InputError(f"{out} is neither empty nor a testbed. Name a new folder.")
    with locked(out):
        write_testbed(out, wanted, text)
    return list(wanted.machines)


@contextmanager
def locked(testbed: Path) -> Iterator[None]:
    """Two commands at once could each save a record that lacks the other's certificates."""
    if not _is_testbed(testbed):
        raise InputError(
            f"{testbed} is no testbed: it needs {INVENTORY} and {AUTHORITY_FOLDER}/. "
            "Name the folder that `roadfed provision` wrote."
        )
    with _writing(testbed), FileLock(testbed / AUTHORITY_FOLDER / "lock", mode=0o600):
        yield


def write_testbed(testbed: Path, inventory: Inventory, text: str, readmitted: str | None = None) -> None:
    """Call it with the testbed `locked`. Only the vehicle `readmitted` may be one that was revoked."""
    authority = Authority(testbed / AUTHORITY_FOLDER)
    keys = {name: _keys(inventory, name) for name in (*inventory.machines, None)}
    holders = [holder for files in keys.values() for holder in files.values()]
    allowed = readmitted and address("vehicle", readmitted)
    if back := [h for h in authority.revoked(holders) if is_vehicle(h.identity) and h.identity != allowed]:
        raise InputError(
            "The inventory would bring back revoked vehicles: "
            f"{', '.join(f'{shown(name_of(holder.identity))} on {holder.machine}' for holder in back)}. "
            f"Start from {testbed / INVENTORY} without them, and let each in with `roadfed testbed add`."
        )
    authority.revoke_all_but(set(holders))
    bundles = {name: _contents(testbed, inventory, authority, name, keys[name]) for name in keys}
    # Recorded before any key is written: a certificate that the record lacks could never be revoked.
    revocations = authority.save()
    write_private(testbed, INVENTORY, text.encode())
    for broker in inventory.brokers():
        bundles[broker] = {programs.BROKER_REVOCATIONS: revocations} | bundles[broker]
    for folder in (testbed / BUNDLES).glob("*/"):
        if folder.name not in inventory.machines:
            _prune(folder, keep=())
    for name, files in bundles.items():
        folder = _folder(testbed, name)
        for file, data in files.items():
            write_private(folder, file, data, 0o700 if file == programs.LAUNCHER else 0o600)
        _prune(folder, keep=files)
    write_private(testbed, APPLIED, text.encode())


def as_provisioned(testbed: Path) -> Inventory:
    """The stored inventory, provided that the bundles follow it. A deleted machine is not yet shut out."""
    inventory = read_inventory(testbed / INVENTORY)
    if not (testbed / APPLIED).is_file() or read_inventory(testbed / APPLIED) != inventory:
        command = shlex.join(["roadfed", "provision", str(testbed / INVENTORY), "--out", str(testbed)])
        raise InputError(f"{testbed / INVENTORY} has changed since it was provisioned. First run: {command}")
    return inventory


def _manifest(inventory: Inventory, name: str | None, start: datetime, end: datetime) -> Manifest:
    """A machine's, or without a name the operator's."""
    machine = inventory.machines[name] if name else None
    homes = {rsu: home for home in inventory.machines.values() for rsu in home.rsus}
    return Manifest(
        machine=name or OPERATOR,
        valid_from=start,
        valid_until=end,
        vehicles=tuple(machine.vehicles if machine else ()),
        rsus=tuple(machine.rsus if machine else ()),
        broker=machine.address if machine and name in inventory.brokers() else None,
        central=inventory.machines[inventory.central].address,
        roadside={rsu: home.address for rsu, home in homes.items() if inventory.per_rsu},
        positions={rsu: home.position for rsu, home in homes.items() if home.position},
        limits=machine.limits if machine else Limits(),
    )


def _keys(inventory: Inventory, name: str | None) -> dict[str, Holder]:
    """By file, whose key a bundle holds."""
    if name is None:
        return {key_file(CLOUD): Holder(OPERATOR, CLOUD)}
    keys = {key_file(identity): Holder(name, identity) for identity in inventory.identities(name)}
    if name in inventory.brokers():
        keys[programs.BROKER_KEY] = Holder(name, f"broker:{quote(inventory.machines[name].address.host)}")
    return keys


def _contents(
    testbed: Path, inventory: Inventory, authority: Authority, name: str | None, keys: dict[str, Holder]
) -> dict[str, bytes]:
    folder = _folder(testbed, name)
    held = {file: authority.provide(holder, folder / file, inventory.days) for file, holder in keys.items()}
    files = {AUTHORITY: authority.own.certificate_pem()} | {file: own.pem() for file, own in held.items()}
    chain = [credential.certificate for credential in (authority.own, *held.values())]
    start, end = max(c.not_valid_before_utc for c in chain), min(c.not_valid_after_utc for c in chain)
    manifest = _manifest(inventory, name, start, end)
    if manifest.broker:
        files[programs.BROKER_ACL] = ACL.encode()
        files[programs.BROKER_CONFIGURATION] = programs.broker_configuration(manifest.broker).encode()
    if name:
        machine = inventory.machines[name]
        files[programs.LAUNCHER] = programs.launcher(machine).encode(errors="surrogateescape")
        files[programs.unit_file(name)] = programs.unit(name, machine, folder).encode(
            errors="surrogateescape"
        )
    # Last, because a running machine restarts when it changes, and must then find its keys.
    return files | {MANIFEST: tomlkit.dumps(manifest.model_dump(exclude_none=True)).encode()}


def _prune(bundle: Path, keep: Collection[str]) -> None:
    for file in [file for pattern in PROVISIONED for file in bundle.glob(pattern)]:
        if file.relative_to(bundle).as_posix() not in keep and file.is_file():
            file.unlink()
    for folder in (bundle / KEYS, bundle / BROKER, bundle):
        with suppress(OSError):  # Only an empty one goes.
            folder.rmdir()


def _folder(testbed: Path, name: str | None) -> Path:
    return testbed / BUNDLES / name if name else testbed / OPERATOR


def _is_testbed(folder: Path) -> bool:
    return (folder / INVENTORY).is_file() and (folder / AUTHORITY_FOLDER).is_dir()


@contextmanager
def _writing(testbed: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write the testbed {testbed}: {error}.") from error
