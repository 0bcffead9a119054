"""The seam for a user's own choice of vehicles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from broker.contract import Seconds
from learning import plugins


@dataclass(frozen=True)
class Candidate:
    """What an RSU knows of a vehicle that waits for a place."""

    name: str
    stay: Seconds
    """How much longer it expects to be in range."""
    turns: int
    """How often it has had a slot here since it attached."""


@dataclass(frozen=True)
class Rule:
    """It holds the function's name, so that a node's state stays plain data."""

    spec: str

    @cached_property
    def _function(self) -> Callable[..., Candidate]:
        return plugins.find(self.spec, {})

    def choose(self, candidates: Sequence[Candidate], rng: np.random.Generator) -> int:
        chosen = self._function(list(candidates), rng)
        if not isinstance(chosen, Candidate) or chosen not in candidates:
            raise ValueError(f"{self.spec} must return one of the candidates, not {chosen!r:.50}")
        return candidates.index(chosen)
