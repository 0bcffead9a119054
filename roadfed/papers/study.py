"""A paper's cases, and their runs."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from learning.errors import InputError
from roadfed.papers.comparison import Section
from scenarios.schema import Scenario

Settings: TypeAlias = Mapping[str, Any]
Progress: TypeAlias = Callable[[str, int], AbstractContextManager[Callable[[str], None]]]
"""Given what is counted and how many there are."""


@dataclass(frozen=True)
class Grid:
    """The cases of one experiment, as changes to a built-in scenario."""

    scenario: str
    settings: Settings
    """The user's overrides replace these."""
    defining: Settings
    """The report's labels would be false if these, or the varied keys, were overridden."""
    vary: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """A grid that varies nothing is no part of the sweep: its section runs it."""
    last_word: Settings = field(default_factory=dict)
    """These replace the user's overrides, which are meant for the other grids."""

    def cases(self) -> list[dict[str, Any]]:
        return [dict(zip(self.vary, point, strict=True)) for point in itertools.product(*self.vary.values())]


@dataclass(frozen=True)
class Paper:
    name: str
    source: str
    grids: Callable[[bool], dict[str, Grid]]
    """Given whether the setting is the quick one."""
    sections: Callable[["Study"], list[Section]]


@dataclass(frozen=True)
class Runs:
    """Rows of a finished sweep."""

    rows: pd.DataFrame
    folder: Path

    def where(self, case: Settings) -> "Runs":
        return Runs(self.rows[(self.rows[list(case)] == pd.Series(case)).all(axis=1)], self.folder)

    def table(self, name: str) -> pd.DataFrame:
        """That table of every run, with the run's seed."""
        return pd.concat(
            pd.read_csv(self.folder / folder / f"{name}.csv").assign(seed=seed)
            for folder, seed in zip(self.rows["folder"], self.rows["seed"], strict=True)
        )


@dataclass
class Study:
    paper: Paper
    folder: Path
    quick: bool
    overrides: Settings
    repeats: int
    progress: Progress
    swept: dict[str, Runs] = field(default_factory=dict)
    """By grid."""
    omissions: list[str] = field(default_factory=list)
    failed: bool = False

    def __post_init__(self) -> None:
        self.grids = self.paper.grids(self.quick)
        for grid in self.grids.values():
            for key in self.overrides.keys() & {*grid.defining, *grid.vary}:
                raise InputError(
                    f"{key} tells the cases of this reproduction apart, so it cannot be set. "
                    f"For cases of your own, use: roadfed sweep {grid.scenario}"
                )
        self.cases = {name: [self.scenario(name, c) for c in own.cases()] for name, own in self.grids.items()}
        self.first = next(iter(self.cases.values()))[0]
        self.seeds = range(self.first.seed, self.first.seed + self.repeats)

    def scenario(self, name: str, case: Settings | None = None) -> Scenario:
        grid, data = self.grids[name], {"data.source": "mnist-sample" if self.quick else "mnist"}
        case = grid.cases()[0] if case is None else case
        layers = data, grid.settings, self.overrides, grid.defining, grid.last_word, case
        return Scenario.load(grid.scenario, {key: value for own in layers for key, value in own.items()})

    def points(self) -> tuple[tuple[str, ...], dict[str, list[tuple[Any, ...]]]]:
        """The keys that any swept grid sets, and by grid, each case's values of them."""
        swept = {name: grid for name, grid in self.grids.items() if grid.vary}
        named = (own for g in swept.values() for own in (g.vary, g.defining, g.settings, g.last_word))
        keys = tuple(dict.fromkeys(itertools.chain.from_iterable(named)))
        return keys, {
            name: [
                tuple(functools.reduce(getattr, key.split("."), scenario) for key in keys)
                for scenario in self.cases[name]
            ]
            for name in swept
        }

    def model(self, name: str) -> str:
        return Path(self.scenario(name).model.name).name

    def describe(self, name: str) -> str:
        own = self.scenario(name)
        return (
            f"{own.training.rounds} rounds on {Path(own.data.source).name}, "
            f"with {own.fleet.vehicles} vehicles at {own.rsus.count} RSUs"
        )

    def left_out(self, heading: str, why: str, failed: bool = False) -> Section:
        self.omissions.append(f"{heading} is left out. {why}")
        self.failed |= failed
        return Section(heading, "")
