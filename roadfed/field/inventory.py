"""An inventory: a testbed's machines, and the nodes and brokers on each."""

import json
import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal, TypeVar

from pydantic import Field, ValidationError

from broker.topics import address, name_of, role_of
from learning.documents import MAX_TOML_BYTES, parse_toml
from learning.errors import InputError, nearest
from learning.section import Section
from learning.text import read_text
from roadfed.field.machine import Machine, is_loopback

INVENTORY = "testbed.toml"
LONGEST_IDENTITY = 64  # Of a certificate's common name, by RFC 5280.
MOST_VEHICLES, MOST_IN_ALL = 10_000, 100_000
MACHINE_NAME = rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,{LONGEST_IDENTITY - len('machine:') - 1}}}"
MACHINE_KEYS = ("central", *Machine.model_fields)
FORMS = {
    "position": "should be [latitude, longitude], in degrees within -90..90 and -180..180",
    "rsus": 'should be a list of names, such as ["north", "south"]',
    "reach": 'should be a list of one or more RSUs, such as ["north", "south"]',
    "vehicles": f'should be a list of names, such as ["bus-1", "bus-2"], or a number up to {MOST_VEHICLES}',
}

S = TypeVar("S", bound=Section)


class Choices(Section):
    brokers: Literal["central", "per-rsu"] = "central"
    days: int = Field(default=825, ge=1, le=3650)


@dataclass(frozen=True)
class Inventory:
    machines: Mapping[str, Machine]
    central: str
    per_rsu: bool
    days: int

    def brokers(self) -> list[str]:
        """The machines that have one."""
        return [n for n, m in self.machines.items() if n == self.central or (self.per_rsu and m.rsus)]

    def identities(self, name: str) -> list[str]:
        machine = self.machines[name]
        return [
            address("machine", name),
            *(address("rsu", rsu) for rsu in machine.rsus),
            *(address("vehicle", vehicle) for vehicle in machine.vehicles),
        ]

    def machine(self, name: str) -> Machine:
        if name not in self.machines:
            raise InputError(f"The testbed has no machine {shown(name)}. {nearest(name, self.machines)}")
        return self.machines[name]


def read_inventory(path: Path) -> Inventory:
    return parse_inventory(read_text(path, MAX_TOML_BYTES), path)


def machine_names(testbed: Path) -> list[str]:
    return list(read_inventory(testbed / INVENTORY).machines)


def parse_inventory(text: str, source: Path) -> Inventory:
    values = parse_toml(text, source)
    try:
        inventory = _inventory(values)
        _check_brokers(inventory)
        _check_nodes(inventory)
        _check_reach(inventory)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    return inventory


def shown(value: object) -> str:
    """Much as TOML has it, and on one line."""
    return json.dumps(value, ensure_ascii=False, default=str)


def _inventory(values: dict[str, Any]) -> Inventory:
    _check_keys(values, ("machines", *Choices.model_fields), "")
    tables = values.pop("machines", None)
    if not (tables and isinstance(tables, dict) and all(isinstance(t, dict) for t in tables.values())):
        raise InputError("each machine needs a table of its own, headed [machines.NAME].")
    choices = _validated(Choices, values, "")
    counts = [count for table in tables.values() if type(count := table.get("vehicles")) is int]
    if sum(count for count in counts if 0 < count <= MOST_VEHICLES) > MOST_IN_ALL:
        raise InputError(f"it has more than the limit of {MOST_IN_ALL} vehicles. Lower their numbers.")
    machines = {name: _machine(name, table) for name, table in tables.items()}
    if pair := _clash((name.lower(), name) for name in machines):
        raise InputError(f"the machines {pair} differ only in letter case. Rename one.")
    if pair := _clash(((m.ssh, _from_home(m.folder)), name) for name, m in machines.items() if m.ssh):
        raise InputError(f"the machines {pair} have the same ssh and folder. Give each its own folder.")
    central = [name for name, table in tables.items() if table.get("central")]
    if len(central) != 1:
        found = f"{' and '.join(central)} have" if central else "no machine has"
        raise InputError(f"{found} central = true. Exactly one needs it, to run the central broker.")
    return Inventory(machines, central[0], choices.brokers == "per-rsu", choices.days)


def _machine(name: str, table: dict[str, Any]) -> Machine:
    if not re.fullmatch(MACHINE_NAME, name):
        raise InputError(
            f"{shown(name)} cannot name a machine. Use up to 56 letters, digits, dots, dashes and "
            "underscores, starting with a letter or digit."
        )
    prefix = f"machines.{name}."
    _check_keys(table, MACHINE_KEYS, prefix)
    values = {"folder": f"~/roadfed/{name}"} | table
    if not isinstance(central := values.pop("central", False), bool):
        raise InputError(f"{prefix}central = {shown(central)} should be true or false, without quotes.")
    if "ssh" not in table and (unused := sorted(table.keys() & {"folder", "python"})):
        raise InputError(f"{prefix}{unused[0]} needs ssh. Without it, the bundle is used where it lies.")
    if type(count := values.get("vehicles")) is int and 0 <= count <= MOST_VEHICLES:
        values["vehicles"] = [f"{name}-{number:0{len(str(count))}}" for number in range(1, count + 1)]
    return _validated(Machine, values, prefix)


def _check_keys(table: Mapping[str, Any], known: tuple[str, ...], prefix: str) -> None:
    for key, value in table.items():
        if key in known:
            continue
        advice = nearest(key, known)
        if prefix and key in Choices.model_fields:
            advice = "It belongs above the first table."
        elif not prefix and key in MACHINE_KEYS:
            advice = "It belongs in a machine's table."
        elif prefix and isinstance(value, dict):
            advice = 'A machine has one table, and a name with a dot needs quotes: [machines."pi.lab"].'
        raise InputError(f"{prefix}{shown(key)[1:-1]} is not a setting. {advice}")


def _validated(kind: type[S], values: dict[str, Any], prefix: str) -> S:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0])
        problem = FORMS.get(key, first["msg"].removeprefix("Value error, ").removeprefix("Input "))
        raise InputError(f"{prefix}{key} = {shown(values[key])} {problem}.") from None


def _check_brokers(inventory: Inventory) -> None:
    listeners = []
    for name in inventory.brokers():
        machine = inventory.machines[name]
        if machine.host is None:
            raise InputError(f"machines.{name} has a broker, so it needs the host by which others reach it.")
        listeners.append((("localhost" if is_loopback(machine.host) else machine.host, machine.port), name))
    if pair := _clash(listeners):
        raise InputError(f"the brokers of {pair} have the same host and port. Give each its own port.")


def _check_nodes(inventory: Inventory) -> None:
    homes: dict[str, str] = {}
    for name in inventory.machines:
        for identity in inventory.identities(name):
            node = f"machines.{name}.{role_of(identity)}s: {shown(name_of(identity))}"
            if not name_of(identity).strip():
                raise InputError(f"{node} is blank. Give it a name.")
            if len(identity) > LONGEST_IDENTITY:
                raise InputError(
                    f"{node} is too long for a certificate. Its identity, {identity}, has {len(identity)} "
                    f"characters, and the limit is {LONGEST_IDENTITY}."
                )
            if identity in homes:
                raise InputError(f"{node} is already on {homes[identity]}. Each needs a name of its own.")
            homes[identity] = name


def _check_reach(inventory: Inventory) -> None:
    homes = {rsu: name for name, machine in inventory.machines.items() for rsu in machine.rsus}
    unplaced = {rsu: name for rsu, name in homes.items() if inventory.machines[name].position is None}
    # A testbed without RSUs gets emulated ones, whose names only the scenario knows.
    for name, machine in inventory.machines.items() if homes else ():
        for rsu in machine.reach or ():
            if rsu not in homes:
                raise InputError(f"machines.{name}.reach: {shown(rsu)} is no RSU. {nearest(rsu, homes)}")
        for rsu in (machine.reach or unplaced) if machine.locate == "gpsd" else ():
            if rsu in unplaced:
                raise InputError(
                    f"machines.{unplaced[rsu]} needs position = [latitude, longitude], because {name} finds "
                    "its RSUs by gpsd."
                )


def _from_home(folder: str) -> PurePosixPath:
    return PurePosixPath(folder.removeprefix("~/"))


def _clash(claims: Iterable[tuple[Hashable, str]]) -> str | None:
    """The first two machines that claim one thing."""
    owners: dict[Hashable, str] = {}
    for thing, name in claims:
        if owners.setdefault(thing, name) != name:
            return f"{owners[thing]} and {name}"
    return None
