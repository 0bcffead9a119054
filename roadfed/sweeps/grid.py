"""The grid: every case with every seed, each validated and named before any is run."""

import itertools
import math
import numbers
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from learning.errors import InputError
from roadfed.identity import Identities, settings_of
from roadfed.sweeps.labels import Labels
from scenarios.schema import Scenario

MOST_RUNS = 10_000

Vary: TypeAlias = Mapping[Any, Collection[Any]]
"""From a key to its values. Keys that vary together are a tuple, or one text with commas."""


@dataclass(frozen=True, eq=False)
class Case:
    labels: dict[str, Any]
    """By varied key, the value as a table shows it."""
    scenario: Scenario
    digest: str


@dataclass(frozen=True)
class Run:
    case: Case
    seed: int

    @property
    def identity(self) -> str:
        """Two cases that come to the same scenario share their runs."""
        return f"{self.case.digest}-seed{self.seed}"

    @property
    def name(self) -> str:
        ends = (re.split(r"[/\\]|^python:", str(label))[-1] for label in self.case.labels.values())
        words = "_".join(re.sub(r"[^A-Za-z0-9.]+", "-", end).strip("-.")[:24] for end in ends)
        return f"{words[:80]}_{self.identity}".lstrip("_")

    @property
    def scenario(self) -> Scenario:
        return self.case.scenario.model_copy(update={"seed": self.seed})


class Grid:
    def __init__(self, base: Scenario, vary: Vary, seeds: int | Sequence[int]) -> None:
        if not isinstance(vary, Mapping):
            raise InputError('vary maps keys to their values, such as {"training.epochs": [1, 2]}.')
        if "seed" in vary:
            if not (isinstance(seeds, int) and seeds == 1):
                raise InputError("Give the number of seeds or vary seed, not both.")
            seeds = list(_checked("seed", vary["seed"]))
        axes = [(_keys(key), _checked(key, values)) for key, values in vary.items() if key != "seed"]
        self.keys = [key for keys, _ in axes for key in keys]
        _refuse_repeats(self.keys, "is varied twice.")
        if "seed" in self.keys:
            raise InputError("seed cannot vary together with another key: every case gets every seed.")
        self.base, self.identities = base, Identities()
        self.seeds = _seeds(base, seeds, cases=math.prod(len(values) for _, values in axes))
        steps, labels = [_steps(keys, values) for keys, values in axes], Labels(self.identities.objects)
        self.cases = [
            self._case({key: value for step in point for key, value in step.items()}, labels)
            for point in itertools.product(*steps)
        ]
        _refuse_repeats([describe(case.labels) for case in self.cases], "is in the grid twice.")
        self.runs = [Run(case, seed) for case in self.cases for seed in self.seeds]

    def _case(self, overrides: dict[str, Any], labels: Labels) -> Case:
        try:
            scenario = self.base.overridden(overrides)
        except InputError as error:
            if len(overrides) < 2:
                raise
            given = describe({key: labels.of(key, value) for key, value in overrides.items()})
            raise InputError(f"With {given}: {error}") from None
        if scenario.privacy.ledger:
            raise InputError(
                "A sweep cannot use privacy.ledger: each run would spend from the one budget, and its result "
                "would depend on which ran first. Unset it, and each run keeps ledgers of its own."
            )
        settings = settings_of(scenario)
        shown = {key: labels.of(key, value, settings.get(key)) for key, value in overrides.items()}
        return Case(shown, scenario, self.identities.digest(scenario))


def describe(labels: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={'' if label is None else label}" for key, label in labels.items())


def _keys(key: Any) -> list[str]:
    keys = key.split(",") if isinstance(key, str) else key
    if not (isinstance(keys, list | tuple) and keys and all(isinstance(own, str) for own in keys)):
        raise InputError(f"Cannot vary {key!r}. Name a setting, or a tuple of those that vary together.")
    return [own.strip() for own in keys]


def _is_listed(values: Any) -> bool:
    """A set has no order, and text would be taken letter by letter."""
    is_other = isinstance(values, str | bytes | Mapping | set | frozenset) or getattr(values, "ndim", 1) == 0
    return isinstance(values, Collection) and not is_other


def _checked(key: Any, values: Collection[Any]) -> Collection[Any]:
    if not _is_listed(values) or not len(values):
        raise InputError(f"{key} needs a list of one or more values, not {values!r:.60}.")
    return values


def _steps(keys: list[str], values: Collection[Any]) -> list[dict[str, Any]]:
    if len(keys) == 1:
        return [{keys[0]: value} for value in values]
    for value in values:
        if not _is_listed(value) or len(value) != len(keys):
            raise InputError(
                f"{' and '.join(keys)} vary together, so each value needs {len(keys)} parts in brackets, "
                f"not {value!r:.60}."
            )
    return [dict(zip(keys, value, strict=True)) for value in values]


def _seeds(base: Scenario, seeds: Any, cases: int) -> list[int]:
    is_count = isinstance(seeds, numbers.Integral) and not isinstance(seeds, bool)
    count = int(seeds) if is_count else len(seeds) if _is_listed(seeds) else 0
    if count < 1:
        raise InputError(f"seeds is a number from 1, or a list of seeds, not {seeds!r:.60}.")
    if cases * count > MOST_RUNS:
        raise InputError(
            f"That is {cases * count:,} runs, and a sweep takes at most {MOST_RUNS:,}. "
            "Vary less, or split it over several folders."
        )
    listed = range(base.seed, base.seed + count) if is_count else seeds
    valid = [base.overridden({"seed": seed}).seed for seed in listed]
    _refuse_repeats([f"Seed {seed}" for seed in valid], "is given twice.")
    return valid


def _refuse_repeats(names: list[str], problem: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{name} {problem}")
