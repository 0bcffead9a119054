"""What the cloud has computed."""

from dataclasses import dataclass

from broker.parcel import Parcel
from learning.learner import Learner, model_file
from learning.trainer import Score


@dataclass(frozen=True)
class Conclusion:
    state: Parcel
    model_file: bytes
    flaws: dict[str, str]
    """RSUs whose partial was left out, and why."""
    validation: Score | None
    test: Score | None


@dataclass(frozen=True)
class Conclude:
    """The next global state from the RSUs' partials, and its scores."""

    state: Parcel
    parcels: dict[str, Parcel]
    weights: dict[str, float]
    validate: bool
    test: bool

    def run(self, learner: Learner) -> Conclusion:
        found = {rsu: parcel.flaw(learner.blank_partial) for rsu, parcel in self.parcels.items()}
        flaws = {rsu: flaw for rsu, flaw in found.items() if flaw}
        state = self.state
        if rsus := sorted(self.parcels.keys() - flaws.keys()):
            partials, weights = (
                [self.parcels[rsu].arrays() for rsu in rsus],
                [self.weights[rsu] for rsu in rsus],
            )
            state = Parcel.of(learner.algorithm.final(state.arrays(), partials, weights))
        model, evaluate = learner.algorithm.model_weights(state.arrays()), learner.trainer.evaluate
        return Conclusion(
            state,
            model_file(model),
            flaws,
            evaluate(model, learner.validation) if self.validate and len(learner.validation) else None,
            evaluate(model, learner.data.test) if self.test else None,
        )
