"""Adding a vehicle to a testbed, and shutting one out. Either can be repeated until it is done."""

from pathlib import Path
from typing import Any

import tomlkit

from broker.topics import is_vehicle, name_of
from learning.errors import InputError, nearest
from learning.text import read_text
from roadfed.field.authority import Authority
from roadfed.field.deploy import Outcome, deliver
from roadfed.field.inventory import INVENTORY, Inventory, parse_inventory, shown
from roadfed.field.provision import AUTHORITY_FOLDER, locked, write_testbed


def add(testbed: Path, vehicle: str, machine: str) -> dict[str, Outcome]:
    """A vehicle that was revoked gets a new certificate, and its old ones stay revoked."""
    if vehicle != vehicle.encode(errors="replace").decode():
        raise InputError(f"{vehicle!a} is not UTF-8 text. Type the vehicle's name again.")
    with locked(testbed):
        text, inventory = _stored(testbed)
        vehicles, home = inventory.machine(machine).vehicles, _home(inventory, vehicle)
        if home is None:
            text = _edited(text, machine, vehicles, vehicle)
        elif home != machine:
            raise InputError(f"{shown(vehicle)} is already on {home}. To move it, revoke it first.")
        before = _revocations(testbed)
        inventory = parse_inventory(text, testbed / INVENTORY)
        write_testbed(testbed, inventory, text, readmitted=vehicle)
        # The stored inventory may have been edited since it was provisioned.
        brokers = inventory.brokers() if _revocations(testbed) != before else []
        return deliver(testbed, inventory, [machine, *brokers], "refresh")


def revoke(testbed: Path, vehicle: str) -> dict[str, Outcome]:
    with locked(testbed):
        text, inventory = _stored(testbed)
        issued = [entry.holder for entry in Authority(testbed / AUTHORITY_FOLDER).entries]
        homes = {name_of(holder.identity): holder.machine for holder in issued if is_vehicle(holder.identity)}
        if home := _home(inventory, vehicle):
            text = _edited(text, home, inventory.machines[home].vehicles, vehicle)
        elif vehicle not in homes:
            advice = nearest(vehicle, homes, otherwise=f"See {testbed / INVENTORY}.")
            raise InputError(f"The testbed has no vehicle {shown(vehicle)}. {advice}")
        inventory = parse_inventory(text, testbed / INVENTORY)
        write_testbed(testbed, inventory, text)
        brokers = inventory.brokers()
        hosts = [name for name in (home, homes.get(vehicle)) if name and name in inventory.machines]
        outcomes = deliver(testbed, inventory, [*brokers, *hosts], "refresh")
    for name, outcome in outcomes.items():
        if not outcome.done:
            risk = "can still get in at its broker" if name in brokers else "still has its revoked key there"
            outcomes[name] = Outcome(False, f"{shown(vehicle)} {risk}, so revoke it again. {outcome.message}")
    return outcomes


def _stored(testbed: Path) -> tuple[str, Inventory]:
    text = read_text(testbed / INVENTORY)
    return text, parse_inventory(text, testbed / INVENTORY)


def _home(inventory: Inventory, vehicle: str) -> str | None:
    return next((name for name, machine in inventory.machines.items() if vehicle in machine.vehicles), None)


def _revocations(testbed: Path) -> int:
    return sum(entry.revoked is not None for entry in Authority(testbed / AUTHORITY_FOLDER).entries)


def _edited(text: str, machine: str, vehicles: list[str], vehicle: str) -> str:
    """With `vehicle` taken out of the machine's `vehicles` if it is there, and otherwise put in."""
    document: Any = tomlkit.parse(text)
    table = document["machines"][machine]
    if not isinstance(table.get("vehicles"), list):
        table["vehicles"] = vehicles  # A number cannot leave one out, and another number may pad differently.
    if vehicle in vehicles:
        del table["vehicles"][vehicles.index(vehicle)]
    else:
        table["vehicles"].append(vehicle)
    return tomlkit.dumps(document)
