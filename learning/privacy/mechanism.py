"""What the mechanisms share: their terms, their source of noise, and what a holder's levels add up to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from learning.privacy.ledger import Terms
from learning.privacy.noise import Noise
from learning.privacy.settings import PrivacySettings
from learning.records import Records
from learning.settings import TrainingSettings
from learning.streams import stream
from learning.trainer import Trainer


@dataclass(frozen=True)
class Setting:
    """The public facts that a mechanism is fitted to. None comes from a holder's records or a message."""

    privacy: PrivacySettings
    training: TrainingSettings
    terms: Terms
    records: int
    """Stands in for every holder's record count."""
    holders: int
    """About how many take part."""
    outputs: int
    public: Records


class Mechanism(ABC):
    def __init__(self, trainer: Trainer, setting: Setting) -> None:
        self.trainer, self.setting, self.terms = trainer, setting, setting.terms
        self.cheats: dict[str, Callable[[np.random.Generator | None], Noise]] = {}
        """The noise that attackers draw in place of the honest kind."""

    def noise(self, holder: str, release: int) -> Noise:
        rng = stream(self.trainer.seed, f"{self.trainer.draws}noise", holder, release)
        return self.cheats.get(holder, Noise)(rng if self.terms.noise == "seeded" else None)

    @abstractmethod
    def epsilon(self, levels: Sequence[float]) -> float:
        """What one holder's releases at these levels cost a record."""

    def load(self, levels: Sequence[float]) -> float:
        """Quick to work out, and larger for the holder whose `epsilon` is."""
        return self.epsilon(levels)

    def learning_rate(self, usual: float, level: float) -> float:
        """The default at this level, for an algorithm whose default without noise is `usual`."""
        return usual
