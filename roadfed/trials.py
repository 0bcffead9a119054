"""The many virtual runs of a study, which share their data and write nothing."""

from typing import Any

from learning.data import data_for
from learning.errors import InputError
from roadfed.endings import explain
from scenarios.cast import Cast
from scenarios.journal import Journal
from scenarios.schema import Scenario
from scenarios.scribe import Scribe
from scenarios.virtual import Simulation


class Trials:
    def __init__(self, scenario: Scenario) -> None:
        if scenario.privacy.ledger:
            raise InputError(
                "This trains on the data many times over, which no ledger could allow. "
                "Unset privacy.ledger, and use data that may be published."
            )
        self.scenario = scenario.changed(training={"evaluate_every": scenario.training.rounds})
        self.data = data_for(scenario.data, scenario.seed, scenario.privacy.mechanism != "none")

    def cast(self, seed: int, **sections: dict[str, Any]) -> Cast:
        return Cast(self.scenario.changed(**sections).model_copy(update={"seed": seed}), data=self.data)


def played(cast: Cast) -> Journal:
    journal = Journal()
    Simulation(cast, Scribe(journal)).run()
    if not any(done.updates for done in journal.rounds):
        raise InputError(f"The scenario learns nothing. {explain(journal, cast)}")
    return journal
