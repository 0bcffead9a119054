"""A data holder's account of what it has released. Only its own node writes it; no message can."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias
from urllib.parse import quote

from pydantic import TypeAdapter, ValidationError

from learning.errors import InputError

FORMAT_VERSION = 1
FOLDER = "ledgers"
LOWEST_LEVEL = 1e-3
"""Of the cap. A lower level would teach nothing, and its noise could overflow."""

Recall: TypeAlias = Callable[[str], bytes | None]
"""From a file's name to what was last stored under it, if anything was."""
Files: TypeAlias = list[tuple[str, bytes]]
"""To be stored in this order, before anything more is sent."""


def is_ledger_file(name: str) -> bool:
    return name.startswith(f"{FOLDER}/")


def is_tranche(name: str) -> bool:
    return is_ledger_file(name) and name.endswith(".safetensors")


@dataclass(frozen=True)
class Terms:
    """All that the guarantee rests on. They come from the node's own settings."""

    mechanism: str
    epsilon: float
    delta: float
    releases: int
    """How many updates the budget is spread over or, with input noise, how many tranches there are."""
    steps: int
    """Noised steps in one update."""
    rate: float
    """The chance that a step reads a given record."""
    noise: str
    """`system`, or `seeded`, which whoever knows the seed can take out again."""

    @property
    def noises_inputs(self) -> bool:
        return self.mechanism in ("lrp-laplace", "input-laplace")

    def level(self, asked: float | None) -> float:
        """The cloud may ask for more noise than the cap needs, and never for less."""
        return min(max(asked or self.epsilon, LOWEST_LEVEL * self.epsilon), self.epsilon)


@dataclass(frozen=True)
class Charge:
    round: int
    level: float
    until: float = 1.0
    """With input noise: the records up to this moment, from 0 to 1, have now had their noise."""


@dataclass(frozen=True)
class _Stored:
    format_version: int
    holder: str
    terms: Terms
    charges: list[Charge]


@dataclass
class Ledger:
    holder: str
    terms: Terms
    charges: list[Charge] = field(default_factory=list)
    tranches: tuple[bytes, ...] = ()
    """With input noise, each charge's noised records."""
    last_round: int | None = None
    """In which it was charged since it was opened."""

    @classmethod
    def open(cls, holder: str, terms: Terms, recall: Recall) -> "Ledger":
        """As it was last stored. One that is damaged is an error, never a fresh budget."""
        ledger = cls(holder, terms)
        name = ledger._file("json")
        if (text := recall(name)) is None:
            return ledger
        try:
            stored = TypeAdapter(_Stored).validate_json(text)
        except ValidationError as error:
            raise InputError(f"{name} is damaged, so what {holder} has spent is unknown.") from error
        if stored.format_version > FORMAT_VERSION:
            raise InputError(f"{name} was written by a later version of roadfed.")
        for key, was in vars(stored.terms).items():
            if was != getattr(terms, key):
                raise InputError(
                    f"{name} was opened on other terms: {key} was {was}, and is now {getattr(terms, key)}. "
                    "Go on as before, because a new ledger would spend the budget again."
                )
        if not all(0 < own.level <= terms.epsilon and 0 < own.until <= 1 for own in stored.charges):
            raise InputError(f"{name} is damaged, so what {holder} has spent is unknown.")
        ledger.charges = stored.charges
        for number in range(len(stored.charges) if terms.noises_inputs else 0):
            if not (tranche := recall(missing := ledger._file(f"{number}.safetensors"))):
                raise InputError(f"{missing} is missing, and those records cannot be noised a second time.")
            ledger.tranches += (tranche,)
        return ledger

    @property
    def is_spent(self) -> bool:
        """Noised records can be trained on for ever."""
        return not self.terms.noises_inputs and len(self.charges) >= self.terms.releases

    @property
    def levels(self) -> tuple[float, ...]:
        return tuple(charge.level for charge in self.charges)

    def price_of_update(self, round: int, level: float | None) -> Charge | None:
        return None if self.terms.noises_inputs else Charge(round, self.terms.level(level))

    def next_tranche(self, arrived: float = 1.0) -> tuple[float, float] | None:
        """The moments between which records are due their noise, of those that have `arrived`."""
        done = self.charges[-1].until if self.charges else 0.0
        until = min(arrived, (len(self.charges) + 1) / self.terms.releases)
        return (done, until) if self.terms.noises_inputs and until > done else None

    def charge(self, charge: Charge, tranche: bytes | None = None) -> Files:
        assert not self.is_spent
        files = []
        if tranche:
            # First, so that a crash between the two leaves records that nobody has trained on.
            files.append((self._file(f"{len(self.charges)}.safetensors"), tranche))
            self.tranches += (tranche,)
        self.charges.append(charge)
        self.last_round = charge.round
        stored = _Stored(FORMAT_VERSION, self.holder, self.terms, self.charges)
        return [*files, (self._file("json"), json.dumps(stored, default=vars).encode())]

    def _file(self, suffix: str) -> str:
        """Names may be long, or differ only in letter case."""
        digest = hashlib.sha256(self.holder.encode()).hexdigest()[:12]
        return f"{FOLDER}/{quote(self.holder, safe='')[:60]}-{digest}.{suffix}"
