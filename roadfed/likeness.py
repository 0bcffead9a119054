"""Whether a scenario is still the one that a run began with, wherever its files lie now."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from learning.arrays import Array
from learning.errors import InputError
from roadfed.fingerprint import file_digest
from roadfed.identity import Identities, file_of
from scenarios.cast import Cast
from scenarios.schema import Scenario

ROUNDS = "training.rounds"
# Unset, these follow the number of rounds.
PINNED = ("privacy.participations", "training.learning_rate")


@dataclass(frozen=True)
class Likeness:
    given: dict[str, Any]
    resolved: dict[str, Any]
    """Either may be given again, so a run folder's own scenario.toml will do."""
    contents: dict[str, int]

    @classmethod
    def of(cls, given: Scenario, cast: Cast) -> "Likeness":
        data, world = cast.learner.data, cast.world
        contacts = world.contacts
        # Rounded, since another processor may differ in the last bits.
        times = np.round([contacts.start, contacts.end], 3)
        contents = {
            "the data": _checksum(data.train.x, data.train.y, data.test.x, data.test.y),
            "who holds which records": _checksum(*cast.learner.shards.values()),
            "the vehicles' contacts": _checksum(contacts.vehicle, contacts.rsu, times),
        }
        if data.moments is not None:
            contents["the records' times"] = _checksum(data.moments)
        if data.recipe:
            contents["the table's columns or scales"] = zlib.crc32(data.recipe.encode())
        if given.model.weights:
            contents["the initial weights"] = _checksum(*cast.initial_state.arrays().values())
        if cast.live and cast.learner.privacy:
            # A checksum of the private records would tell whether a guess at them is right.
            validation = cast.learner.validation
            contents["the data"] = _checksum(validation.x, validation.y, data.test.x, data.test.y)
            for private in ("who holds which records", "the records' times"):
                contents.pop(private, None)
        return cls(_settings(given), _settings(cast.resolved()), contents)

    def continued(self, scenario: Scenario, folder: Path) -> Scenario:
        """The scenario to go on with. Raises `InputError` that names whatever has changed."""
        now, defaults = _settings(scenario), _settings(Scenario())
        changes = []
        for key in sorted(now.keys() | self.given.keys()):
            was, is_now = self.given.get(key, defaults.get(key)), now.get(key)
            if key == ROUNDS and scenario.training.rounds > self.given[ROUNDS]:
                continue
            if is_now not in (was, self.resolved.get(key, was)):
                changes.append(f"{key} was {_shown(was)}, and is now {_shown(is_now)}")
        _refuse(changes, folder)
        for key in PINNED:
            section, name = key.split(".")
            scenario = scenario.changed(**{section: {name: self.resolved.get(key)}})
        return scenario

    def followed_by(self, later: "Likeness", folder: Path) -> "Likeness":
        _refuse(
            [f"{what} changed" for what, own in self.contents.items() if later.contents.get(what) != own],
            folder,
        )
        rounds = {ROUNDS: later.given[ROUNDS]}
        return Likeness(self.given | rounds, self.resolved | rounds, self.contents)


def _refuse(changes: list[str], folder: Path) -> None:
    if changes:
        raise InputError(
            f"Cannot resume {folder} with another scenario: {'; '.join(changes)}. Only {ROUNDS} may rise. "
            f"To start a new run from its model, leave out --resume and --set model.weights={folder}."
        )


def _settings(scenario: Scenario) -> dict[str, Any]:
    def placeless(key: str, text: Any) -> Any:
        if not (isinstance(text, str) and (file := file_of(text))):
            return text
        # Two folders of ledgers are two budgets.
        if key == "privacy.ledger":
            return text
        digest = file_digest(file)
        return Path(text).name + (f" ({digest[:12]})" if digest else "")

    # These two are judged by what was read from them, which is quicker and also works for a folder.
    source, trace = scenario.data.source, scenario.mobility.path
    scenario = scenario.changed(
        data={"source": Path(source).name}, mobility={"path": trace and Path(trace).name}
    )
    return {"seed": scenario.seed} | {
        key: {placeless(key, name): own for name, own in value.items()}
        if isinstance(value, dict)
        else placeless(key, value)
        for key, value in Identities().settings(scenario).items()
    }


def _shown(value: Any) -> str:
    return "unset" if value is None else json.dumps(value, ensure_ascii=False)


def _checksum(*arrays: Array) -> int:
    total = 0
    for array in arrays:
        total = zlib.crc32(np.ascontiguousarray(array).data, total)
    return total
