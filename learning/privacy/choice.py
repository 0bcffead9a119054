"""From a scenario's settings to a mechanism and its terms."""

import math
from collections.abc import Callable

from learning.algorithm import Algorithm
from learning.errors import InputError
from learning.fedavg import FedAvg
from learning.privacy.gradients import Gaussian, Laplace
from learning.privacy.inputs import InputNoise
from learning.privacy.ledger import Terms
from learning.privacy.mechanism import Mechanism, Setting
from learning.privacy.settings import PrivacySettings
from learning.rankvote import RankVote
from learning.records import Records
from learning.settings import TrainingSettings
from learning.trainer import Trainer

KINDS: dict[str, Callable[[Trainer, Setting], Mechanism]] = {
    "gaussian": Gaussian,
    "laplace": Laplace,
    "lrp-laplace": InputNoise,
    "input-laplace": InputNoise,
}
TRANCHES_WITHOUT_PUBLIC = 4
MOST_STEPS = 10**7


def build_mechanism(
    algorithm: Algorithm,
    privacy: PrivacySettings,
    public: Records,
    outputs: int,
    *,
    seeded: bool,
    in_tranches: bool,
) -> Mechanism | None:
    """`in_tranches` says that input noise cannot be drawn all at once: levels vary, or records arrive."""
    if privacy.mechanism == "none":
        return None
    trainer, training, kind = algorithm.trainer, algorithm.settings, KINDS[privacy.mechanism]
    if type(algorithm).local_steps not in (FedAvg.local_steps, RankVote.local_steps):
        raise InputError(
            f"{training.algorithm} has a local step of its own, which {privacy.mechanism} cannot vouch for. "
            "Keep the one of FedAvg, or turn privacy off."
        )
    if kind is Laplace and isinstance(algorithm, RankVote):
        raise InputError('rank-vote works with "gaussian", "lrp-laplace" and "input-laplace", not "laplace".')
    holders = len(trainer.shards)
    records = privacy.records or _roughly(sum(map(len, trainer.shards.values())) / holders)
    releases = privacy.participations or expected_participations(training, holders)
    rate, steps = 1.0, 0 if kind is InputNoise else training.epochs
    if kind is Gaussian:
        batches = max(round(records / training.batch_size), 1)
        rate, steps = 1 / batches, training.epochs * batches
    if kind is InputNoise and not (privacy.participations or in_tranches):
        learns_relevance = privacy.mechanism == "lrp-laplace" and not len(public)
        releases = min(releases, TRANCHES_WITHOUT_PUBLIC) if learns_relevance else 1
    if releases * steps > MOST_STEPS:
        raise InputError(
            f"The budget would be spread over {releases * steps} steps; the limit is {MOST_STEPS}. "
            "Lower privacy.participations, or raise training.batch_size."
        )
    delta = privacy.delta if kind is Gaussian else 0.0
    terms = Terms(
        privacy.mechanism, privacy.epsilon, delta, releases, steps, rate, "seeded" if seeded else "system"
    )
    taking_part = min(
        holders, math.ceil((training.vehicles_per_round or holders) * training.turns / releases)
    )
    return kind(trainer, Setting(privacy, training, terms, records, taking_part, outputs, public))


def _roughly(count: float) -> int:
    """The nearest power of the root of 2. The exact mean would give away a lone holder's count."""
    return round(2 ** (round(2 * math.log2(max(count, 1))) / 2))


def expected_participations(training: TrainingSettings, holders: int) -> int:
    """With half to spare, so that the last rounds still find holders with budget."""
    share = (training.vehicles_per_round or holders) / holders
    return min(math.ceil(1.5 * share * training.turns), training.turns)
