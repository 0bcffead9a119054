"""A run under the faults that a seed chooses. Then they stop, and a round must finish."""

import math

from broker.contract import Seconds
from learning.errors import InputError
from learning.streams import stream
from scenarios.cast import Cast
from scenarios.faults.referee import BrokenInvariant, Referee
from scenarios.faults.settings import OF_MESSAGES, OF_PARTS, FaultSettings
from scenarios.journal import Journal
from scenarios.schema import Scenario
from scenarios.scribe import Scribe
from scenarios.settings import OutageSettings
from scenarios.virtual import Simulation

ENDLESS = 10**9
LEAST_PACE: Seconds = 2.0
ROUNDS_OF_FAULTS = 6
RECOVERY: Seconds = 600.0
"""With ten deadlines more, how long after the faults a round may take to finish."""


class Ordeal:
    def __init__(self, scenario: Scenario) -> None:
        if scenario.privacy.ledger:
            raise InputError("This trains on the data many times over. Unset privacy.ledger.")
        # An outage that outlasts the faults would pass for a failure to recover.
        cast = self._cast = Cast(
            scenario.model_copy(update={"faults": FaultSettings(), "outages": OutageSettings()})
        )
        # Only the referee ends a run. The budget stays spread as the scenario has it.
        endless = dict.fromkeys(("rounds", "patience", "evaluate_every"), ENDLESS)
        cast.learner.training = cast.learner.training.model_copy(
            update=endless | {"target_accuracy": None, "target_mae": None}
        )
        calm = Simulation(self._cast, Scribe(journal := Journal()))
        while not (journal.rounds or journal.ended):
            calm.clock.step()
        if not any(done.updates for done in journal.rounds):
            raise InputError("The scenario's first round accepts no update, even without faults.")
        self._pace = max(calm.clock.now, LEAST_PACE)

    def faults(self, seed: int) -> FaultSettings:
        """Each kind is on in half of the seeds, since one that is always on can hide what another does."""
        rng, pace = stream(seed, "ordeal"), self._pace

        def between(low: float, high: float) -> float:
            return float(f"{math.exp(rng.uniform(math.log(low), math.log(high))):.2g}")

        values = {name: between(0.01, 0.3) for name in OF_MESSAGES if rng.random() < 0.5}
        values |= {name: between(0.3 * pace, 4 * pace) for name in OF_PARTS if rng.random() < 0.5}
        values |= {"longest_delay": between(0.02 * pace, 2 * pace), "length": between(0.02 * pace, 2 * pace)}
        return FaultSettings.model_validate(
            values | {"until": round(ROUNDS_OF_FAULTS * pace, 1), "seed": seed}
        )

    def undergo(self, seed: int) -> Journal:
        """Raises `BrokenInvariant`, or whatever stopped a node."""
        cast, faults, referee = self._cast, self.faults(seed), Referee(self._cast)
        simulation = Simulation(
            cast, Scribe(journal := Journal(), is_quiet=True), faults=faults, referee=referee
        )
        assert faults.until is not None
        healed = faults.until + 2 * faults.longest_delay
        longest = max(cast.scenario.training.deadline, cast.scenario.edge.interval * cast.serves)
        while not (journal.ended or _has_recovered(journal, healed)):
            if simulation.clock.now > healed + RECOVERY + 10 * longest:
                raise BrokenInvariant(
                    f"no round has finished in {simulation.clock.now - healed:.0f} s without faults"
                )
            simulation.clock.step()
        referee.tally.audit(journal)
        if journal.ended and journal.ended.ending == "budget":
            for holder in cast.holders:
                if not referee.budgets.is_spent(holder):
                    raise BrokenInvariant(f"the run has ended for want of budget, and {holder} has some")
        return journal


def _has_recovered(journal: Journal, healed: Seconds) -> bool:
    """A round has both opened and accepted an update since."""
    rounds = journal.rounds
    return len(rounds) > 1 and rounds[-2].simulated_seconds >= healed and rounds[-1].updates > 0
