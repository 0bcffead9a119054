"""Runs that differ only in their seed are one case. Its label has the settings that set it apart."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from learning.arrays import Array
from roadfed.reports.members import DONE, Member

CONFIDENCE = 0.95
MOST_LABEL_KEYS = 3
FOLLOW_THE_SEED = ("radio.chunk_bytes",)
"""A run fills these in from its world, which its seed decides."""
FILLED_IN = (
    *FOLLOW_THE_SEED,
    "privacy.records",
    "privacy.participations",
    "training.learning_rate",
    "training.compression",
    "training.aggregation",
    "defence.kind",
    "data.validation",
    "data.partition",
    "mobility.duration",
    "rsus.count",
    "fleet.vehicles",
)
"""A run fills these in if they are unset, so they may differ only because another setting does."""
FOLDERS = re.compile(r"^(?:[A-Za-z]:)?[/\\].*[/\\]")


@dataclass(frozen=True, eq=False)
class Case:
    values: dict[str, str]
    members: list[Member]

    @property
    def done(self) -> list[Member]:
        return [own for own in self.members if own.status == DONE]

    def label(self, keys: Iterable[str]) -> str:
        return ", ".join(f"{key} = {self.values[key]}" for key in keys) or "all runs"

    def figures(self, name: str) -> Array:
        return np.array([own.figures[name] for own in self.done if name in own.figures], float)


@dataclass(frozen=True)
class Study:
    cases: list[Case]
    keys: list[str]
    """Those that label the cases."""
    axes: list[str]
    """Of them, no more than it takes to tell the cases apart."""


def study(members: Sequence[Member], varied: Sequence[str] | None = None) -> Study:
    """`varied` are a sweep's keys. Without them, the keys are found from the runs' settings."""
    every = dict.fromkeys(key for own in members for key in own.settings if key != "seed")
    columns = {key: _shown([own.settings.get(key) for own in members]) for key in varied or every}

    def kinds(keys: Sequence[str], *more: Sequence[Any]) -> int:
        return len(set(zip(*(columns[key] for key in keys), *more, [0] * len(members), strict=True)))

    def without(keys: list[str], spare: Iterable[str], *more: Sequence[Any]) -> list[str]:
        for key in spare:
            rest = [own for own in keys if own != key]
            keys = rest if kinds(rest, *more) == kinds(keys, *more) else keys
        return keys

    if varied is not None:
        keys = [key for key in varied if key != "seed"]
    else:
        keys = [key for key in every if len(set(columns[key])) > 1]
        keys = without(keys, FOLLOW_THE_SEED, [own.settings.get("seed") for own in members])
        keys = without(keys, FILLED_IN)
    axes = without(keys, keys[::-1])
    if varied is None and len(keys) > MOST_LABEL_KEYS:
        keys = axes
    cases: dict[tuple[str, ...], Case] = {}
    for at, own in enumerate(members):
        values = {key: columns[key][at] for key in keys}
        cases.setdefault(tuple(values.values()), Case(values, [])).members.append(own)
    return Study(list(cases.values()), keys, axes)


def _shown(values: Sequence[Any]) -> list[str]:
    """Files go by their names, unless two have the same."""

    def whole(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.12g}"
        if isinstance(value, dict | list):
            return json.dumps(value, default=str, ensure_ascii=False)
        return "unset" if value is None else str(value)

    long = [whole(value) for value in values]
    short = [FOLDERS.sub("", text) for text in long]
    return short if len(set(short)) == len(set(long)) else long


def interval(samples: Array) -> tuple[Array, Array]:
    """The mean along the first axis, and half the width of Student's interval for it: NaN for one sample."""
    count, mean = len(samples), samples.mean(axis=0)
    if count < 2:
        return mean, np.full_like(mean, np.nan)
    return mean, stdtrit(count - 1, (1 + CONFIDENCE) / 2) * samples.std(axis=0, ddof=1) / np.sqrt(count)
