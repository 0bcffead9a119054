"""The job of giving a tranche of records its noise, for any node that holds data."""

from dataclasses import dataclass

from learning.learner import Learner, Sealed
from learning.privacy.inputs import InputNoise
from learning.privacy.ledger import Charge, Ledger


@dataclass(frozen=True)
class Release:
    """Its result is the tranche, for the ledger."""

    holder: str
    state: Sealed
    after: float
    charge: Charge
    earlier: tuple[bytes, ...]

    @classmethod
    def due(
        cls,
        ledger: Ledger | None,
        holder: str,
        state: Sealed,
        round: int,
        level: float | None,
        arrived: float,
    ) -> "Release | None":
        """At most one a round."""
        if not ledger or ledger.last_round == round or not (moments := ledger.next_tranche(arrived)):
            return None
        charge = Charge(round, ledger.terms.level(level), moments[1])
        return cls(holder, state, moments[0], charge, ledger.tranches)

    def run(self, learner: Learner) -> bytes:
        assert isinstance(learner.privacy, InputNoise)
        weights, moments = (
            learner.algorithm.model_weights(learner.unpacked(self.state)),
            (self.after, self.charge.until),
        )
        return learner.privacy.release(self.holder, weights, self.charge.level, moments, self.earlier)
