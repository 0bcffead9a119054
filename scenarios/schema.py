"""A scenario: every package's settings, composed, and read from a file with overrides."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import Field, ValidationError
from pydantic_core import ErrorDetails

from cloud.settings import TuneSettings
from learning.documents import parse_toml, read_toml
from learning.errors import InputError, nearest
from learning.files import reported
from learning.privacy.settings import PrivacySettings
from learning.section import Section
from learning.settings import AttackSettings, DataSettings, DefenceSettings, ModelSettings, TrainingSettings
from rsu_edge.settings import EdgeSettings, RsuSettings
from scenarios import catalogue
from scenarios.faults.settings import FaultSettings
from scenarios.settings import (
    READ_BY,
    TRACE_ONLY,
    BackhaulSettings,
    MobilitySettings,
    OutageSettings,
    RadioSettings,
)
from scenarios.unread import warn_of_unread
from vehicle_obu.settings import FleetSettings, is_profile_file, undotted

# Overriding the first key sets aside the file's values of the others, which could only contradict it.
DISPLACES = {
    "rsus.count": ("rsus.positions", "rsus.columns", "rsus.units"),
    "rsus.positions": ("rsus.count",),
    "fleet.vehicles": ("mobility.density",),
    "mobility.density": ("fleet.vehicles",),
    "training.aggregation": ("training.buffer",),
    "training.buffer": ("training.aggregation",),
    "fleet.profile": ("fleet.mix",),
    "fleet.mix": ("fleet.profile",),
}
# Settings whose value is a table. An override gives all of it, or one entry as `mobility.columns.id`.
TABLES = ("mobility.columns", "rsus.columns", "radio.columns", "fleet.mix")
LISTS = ("outages.rsus", "outages.backhaul")
# What a file says of its own kind of radio does not hold for another.
OF_THE_RADIO = ("range", "rate_mbps", "surroundings", "chunk_bytes", *READ_BY)
SWITCHES = {"privacy.mechanism": "none", "edge.mode": "relay"}


class Scenario(Section):
    seed: int = Field(default=1, ge=0, lt=2**63, description="Decides every random draw of a virtual run.")
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    fleet: FleetSettings = FleetSettings()
    mobility: MobilitySettings = MobilitySettings()
    rsus: RsuSettings = RsuSettings()
    radio: RadioSettings = RadioSettings()
    backhaul: BackhaulSettings = BackhaulSettings()
    outages: OutageSettings = OutageSettings()
    faults: FaultSettings = FaultSettings()
    training: TrainingSettings = TrainingSettings()
    attack: AttackSettings = AttackSettings()
    defence: DefenceSettings = DefenceSettings()
    privacy: PrivacySettings = PrivacySettings()
    tune: TuneSettings = TuneSettings()
    edge: EdgeSettings = EdgeSettings()

    @classmethod
    def load(cls, source: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> "Scenario":
        """Read a TOML file or a built-in scenario. `overrides` maps keys such as `training.rounds` to values.

        Paths in the file are relative to it, and paths in `overrides` to the working folder.
        None unsets a key. A setting that can name code or data also takes the object itself.
        """
        path = catalogue.locate(os.fspath(source))
        values = _flat(read_toml(path, source))
        return cls._merged(values, overrides or {}, path.parent, f"{source}: ")

    def overridden(self, overrides: Mapping[str, Any]) -> "Scenario":
        """A copy with these overrides, which work as those of `load` do."""
        values = {
            f"{section}.{name}": getattr(own, name)
            for section, own in self
            if isinstance(own, Section)
            for name in own.model_fields_set
        }
        return self._merged({"seed": self.seed, **values}, overrides, Path.cwd(), "")

    @classmethod
    @reported()
    def _merged(
        cls, values: dict[str, Any], overrides: Mapping[str, Any], folder: Path, origin: str
    ) -> "Scenario":
        given = _flat(overrides)
        for key in given.keys() & DISPLACES.keys():
            # Unsetting one way to size the fleet leaves the other to do it.
            if given[key] is not None or key.startswith("rsus."):
                for displaced in DISPLACES[key]:
                    values.pop(displaced, None)
        _anchor_mix(given, values, folder)
        for table in TABLES:
            _gather(table, given, values)
        for key in LISTS:
            if isinstance(text := given.get(key), str):
                given[key] = _inline(key, text, 'list, such as [{ rsu = "r03", start = 60, end = 90 }].')
        radio = str(values.get("radio.kind", RadioSettings().kind)).lower()
        if str(given.get("radio.kind") or radio).lower() != radio:
            for name in OF_THE_RADIO:
                values.pop(f"radio.{name}", None)
        for switch, off in SWITCHES.items():
            # An override in a section that the file has turned off is then refused, not ignored.
            if values.get(switch) == off and any(key.startswith(switch.split(".")[0]) for key in given):
                del values[switch]
        if given.get("mobility.kind", "trace") != "trace":
            for name in TRACE_ONLY:
                values.pop(f"mobility.{name}", None)
        if str(given.get("mobility.kind") or "grid").lower() not in ("grid", "highway"):
            values.pop("mobility.density", None)

        def where(key: str) -> str:
            return "" if key in given else origin

        sections: dict[str, Any] = {}
        for key, value in (values | given).items():
            if key not in KEYS:
                raise InputError(f"{where(key)}{key} is not a setting. {_suggestion(key)}")
            if value is not None:
                section, _, name = key.rpartition(".")
                (sections.setdefault(section, {}) if section else sections)[name] = _plain(value)
        try:
            context = {"folder_of": lambda key: Path.cwd() if key in given else folder}
            scenario = cls.model_validate(sections, context=context)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"]))
            raise InputError(where(key) + _explain(key, first)) from None
        warn_of_unread(scenario, values if origin else (), given)
        return scenario

    def changed(self, **sections: Mapping[str, Any]) -> "Scenario":
        """A copy with other values in these sections. They are not validated."""
        return self.model_copy(
            update={name: getattr(self, name).model_copy(update=values) for name, values in sections.items()}
        )

    def toml(self) -> str:
        """The scenario as a file that `load` reads back."""
        return tomlkit.dumps(self.model_dump(mode="json", exclude_none=True))


def _flat(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        is_section = isinstance(value, Mapping) and f"{prefix}{key}" not in (
            *TABLES,
            "data.source",
            "model.weights",
        )
        flat |= _flat(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
    return flat


def _inline(key: str, text: str, expected: str) -> Any:
    try:
        return parse_toml(f"value = {text}", key)["value"]
    except InputError as error:
        raise InputError(f"{key} = {text} is not a TOML {expected}") from error


def _anchor_mix(given: dict[str, Any], values: dict[str, Any], folder: Path) -> None:
    """The file's entries and single overrides become one table, though their paths start in two folders."""

    def anchored(name: str, start: Path) -> str:
        if not is_profile_file(name, start):
            return name.lower()
        return str((start / os.path.expanduser(name)).resolve())  # noqa: PTH111 (pathlib raises on ~nobody)

    if isinstance(mix := values.get("fleet.mix"), Mapping):
        values["fleet.mix"] = {anchored(name, folder): share for name, share in undotted(mix).items()}
    for key in [key for key in given if key.startswith("fleet.mix.")]:
        given[f"fleet.mix.{anchored(key.removeprefix('fleet.mix.'), Path.cwd())}"] = given.pop(key)


def _gather(table: str, given: dict[str, Any], values: Mapping[str, Any]) -> None:
    """Make one override of a table's inline text and its single entries."""
    if isinstance(text := given.get(table), str):
        advice = f'table, such as {{ id = "taxi", x = 2 }}. Or set one entry at a time: {table}.NAME=VALUE.'
        given[table] = _inline(table, text, advice)
    for key in [key for key in given if key.startswith(f"{table}.")]:
        whole = given.get(table, values.get(table))
        entries = {**(whole if isinstance(whole, Mapping) else {}), key[len(table) + 1 :]: given.pop(key)}
        given[table] = {name: column for name, column in entries.items() if column is not None}


KEYS = tuple(_flat(Scenario().model_dump()))


def _plain(value: Any) -> Any:
    """Scripts pass paths and NumPy scalars."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _suggestion(key: str) -> str:
    section, _, name = key.lower().rpartition(".")
    elsewhere = [known for known in KEYS if known.rpartition(".")[2] == name]
    if len(elsewhere) == 1:
        return f"Did you mean {elsewhere[0]}?"
    if siblings := [known for known in KEYS if known.startswith(f"{section or name}.")]:
        return nearest(key, siblings, cutoff=0.85)
    return nearest(key, KEYS, otherwise=f"The sections are {', '.join(list(Scenario.model_fields)[1:])}.")


def _explain(key: str, error: ErrorDetails) -> str:
    problem = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if key.startswith(LISTS) and key not in KEYS:
        setting, number, *name = key.removeprefix("outages.").split(".")
        if error["type"] == "extra_forbidden":
            problem = "is unknown. An outage has an rsu, a start and an end"
        elif error["type"] == "model_type":
            problem = "should be a table, such as { start = 60, end = 90 }"
        return " ".join([f"outages.{setting}, entry {int(number) + 1}:", *name, problem]) + "."
    if key.startswith(TABLES) and key not in KEYS:
        return f"{key.removesuffix('.[key]')} {problem}."
    if key not in KEYS:
        return problem
    value = f'"{error["input"]}"' if isinstance(error["input"], str) else repr(error["input"])
    return f"{key} = {value} {problem.removesuffix('.')}."
