"""Makes a run's vehicles and RSUs. It needs no world, so a board can have one."""

import math
from collections.abc import Callable, Iterable
from typing import TypeAlias

from broker.chunks import Chunks
from broker.contract import Seconds
from broker.courier import Courier
from broker.expected import Expected
from broker.node import CourierNode
from broker.parcel import packed_size
from broker.records import Charged
from broker.topics import address as address_of
from broker.topics import name_of
from learning import plugins
from learning.errors import InputError
from learning.learner import Learner
from learning.privacy.ledger import Ledger, Recall
from learning.streams import stream
from rsu_edge.admission import Admission
from rsu_edge.edge_rounds import EdgeRoundsRsu
from rsu_edge.node import Rsu
from rsu_edge.selection import Candidate, Rule
from rsu_edge.service import ServingRsu
from scenarios.schema import Scenario
from vehicle_obu.asker import Asker
from vehicle_obu.node import Vehicle

Questions: TypeAlias = tuple[tuple[int, bytes], ...]


class Troupe:
    def __init__(
        self, scenario: Scenario, learner: Learner, chunks: Chunks, questions: Callable[[str], Questions]
    ) -> None:
        """`questions` gives what a vehicle of the edge service asks about."""
        self.scenario, self.learner, self.chunks, self.questions = scenario, learner, chunks, questions
        self.serves, self.update_bytes = scenario.edge.mode == "train", packed_size(learner.blank_upload)
        self._rule = Rule(scenario.training.selection) if ":" in scenario.training.selection else None
        state, training = learner.packing.pack(learner.initial_state), learner.training
        self.expected = Expected(
            frozenset(address_of("rsu" if self.serves else "vehicle", name) for name in learner.shards),
            state,
            packed_size(state),
            training.epochs,
            training.batch_size,
            learner.privacy is not None,
        )
        if self._rule:
            with plugins.blamed_on(self._rule.spec, "choosing"):
                self._rule.choose([Candidate("a", 1.0, 0), Candidate("b", math.inf, 1)], stream(0, "trial"))
        if self.serves and scenario.edge.drop and learner.privacy:
            raise InputError("edge.drop tests the model on private records, without noise. Unset it.")

    @property
    def fixtures(self) -> dict[str, object]:
        """What nodes hold of the scenario. A snapshot only names these."""
        return {
            "training": self.learner.training,
            "edge": self.scenario.edge,
            "rule": self._rule,
            "expected": self.expected,
        }

    def rsu(self, address: str, recall: Recall, now: Seconds = 0.0) -> Rsu:
        scenario, training = self.scenario, self.learner.training
        admission = Admission(
            scenario.rsus.capacity, stream(scenario.seed, "invitations", address), self._rule
        )
        parts = (
            self.courier(now),
            self.expected,
            address,
            self.update_bytes,
            admission,
            training.deadline,
            training.grace,
        )
        if self.serves:
            first = scenario.edge.seconds_until(self.learner.first_moment(name_of(address)))
            return ServingRsu(
                *parts, edge=scenario.edge, ledger=self.ledger(address, recall), first_record=first
            )
        if training.edge_rounds > 1:
            return EdgeRoundsRsu(*parts, edge_rounds=training.edge_rounds)
        return Rsu(*parts)

    def vehicle(self, address: str, recall: Recall, now: Seconds = 0.0) -> CourierNode:
        courier, learner = self.courier(now, roaming=True), self.learner
        if not self.serves:
            samples, ledger = learner.samples(name_of(address)), self.ledger(address, recall)
            return Vehicle(courier, self.expected, address, samples, ledger, learner.training.grace)
        every, rng = self.scenario.edge.request_every, stream(self.scenario.seed, "first question", address)
        return Asker(
            courier,
            self.expected,
            address,
            self.questions(address),
            learner.data.outputs,
            every,
            first=every * rng.random(),
        )

    def ledger(self, holder: str, recall: Recall) -> Ledger | None:
        privacy = self.learner.privacy
        return Ledger.open(name_of(holder), privacy.terms, recall) if privacy else None

    def charges(self, holders: Iterable[str], recall: Recall) -> list[tuple[str, Charged]]:
        """What the stored ledgers say. After a crash they may be ahead of the record."""
        ledgers = ((holder, self.ledger(holder, recall)) for holder in holders)
        return [(holder, Charged(ledger.levels)) for holder, ledger in ledgers if ledger and ledger.charges]

    def courier(self, now: Seconds, roaming: bool = False) -> Courier:
        return Courier(self.chunks, roaming, serial=int(now * 1e6), life=int(now * 1e6))
