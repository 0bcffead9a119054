"""The invariants. They are judged from what nodes compute, store and send, not from their own accounts."""

import json
from collections import defaultdict
from collections.abc import Sequence

from broker.contract import Action, Event, JobDone, Persist, Record, RunJob, Send, Started
from broker.messages import Chunk, Invitation, Offer, Open, Partial, Plan, Step, Update
from broker.node import CourierNode
from broker.parcel import Parcel
from broker.records import RoundEnded
from broker.topics import CLOUD, name_of
from cloud.jobs import Conclude, Conclusion
from cloud.node import Cloud
from learning.privacy.ledger import is_ledger_file, is_tranche
from rsu_edge.jobs import Base, Blend, Combine
from rsu_edge.lessons import Learn
from rsu_edge.node import Rsu
from scenarios.cast import Cast
from scenarios.journal import Journal
from vehicle_obu.jobs import Train
from vehicle_obu.node import Vehicle

Key = tuple[str, Step, str]
"""Of an update: its holder, its step and, in an edge round, the RSU whose model it began from."""


class BrokenInvariant(Exception):
    pass


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise BrokenInvariant(otherwise)


class Referee:
    """Is shown each event of a simulation with the node's actions, before they are carried out."""

    def __init__(self, cast: Cast) -> None:
        self._checks = self.tally, self.models, _capacity, self.budgets = (
            _Tally(),
            _Models(cast),
            _Capacity(cast.scenario.rsus.capacity),
            _Budgets(cast),
        )

    def __call__(self, address: str, node: CourierNode, event: Event, actions: Sequence[Action]) -> None:
        for check in self._checks:
            check.see(address, node, event, actions)


class _Tally:
    """No update counts twice, and every update is accounted for."""

    def __init__(self) -> None:
        self._begun: dict[Train, Key] = {}
        self._within: dict[Parcel | Base, list[Key]] = {}
        self.counted: set[Key] = set()

    def see(self, address: str, node: CourierNode, event: Event, actions: Sequence[Action]) -> None:
        within = self._within
        match event:
            case JobDone(Train() as job, update):
                within[update] = [self._begun[job]]
            case JobDone(Learn(plan=plan), outcome):
                within[outcome.update] = [(address, plan.step, "")]
            case JobDone(Blend(base=base, parcels=parcels), blended):
                own = (key for holder in blended.weights for key in within[parcels[holder]])
                within[blended.base] = [*within.get(base, ()), *own]
            case JobDone(Combine(base=base, parcels=parcels), partial):
                within[partial] = [*within.get(base, ()), *(k for p in parcels.values() for k in within[p])]
            case JobDone(Conclude(parcels=partials), Conclusion(refusals=refusals)):
                for key in (
                    key for rsu in partials.keys() - refusals.keys() for key in within[partials[rsu]]
                ):
                    _require(key not in self.counted, f"the update {key} has counted twice")
                    self.counted.add(key)
        for action in actions:
            if (
                isinstance(action, RunJob)
                and isinstance(job := action.job, Train)
                and isinstance(node, Vehicle)
            ):
                self._begun[job] = address, job.plan.step, node.home

    def audit(self, journal: Journal) -> None:
        fates = {
            (seen.vehicle, (seen.round, seen.edge_round), seen.rsu if seen.edge_round else ""): seen.fate
            for _, words in journal.updates.by_version()
            for _, seen in words
        }
        for key in self._begun.values():
            _require(key in fates, f"the update {key} has no fate on record")
        for key in self.counted ^ {key for key, fate in fates.items() if fate == "accepted"}:
            did = "did" if key in self.counted else "did not"
            raise BrokenInvariant(f"the update {key} is on record as {fates.get(key)}, and {did} count")
        in_rounds = sum(done.updates for done in journal.rounds) + journal.accepted
        _require(
            in_rounds == len(self.counted), f"the rounds show {in_rounds} of {len(self.counted)} updates"
        )


class _Models:
    """A version is opened once, no node goes back to an earlier one, and only an alarm undoes a model."""

    def __init__(self, cast: Cast) -> None:
        self._latest = cast.initial_state, cast.first_sent
        self._steps: dict[str, dict[str, Step]] = defaultdict(dict)
        """By node, the last that it has offered each peer or, under its own name, trained for."""
        self._opened_in_earlier_lives, self._made = 0, {cast.first_sent}

    def see(self, address: str, node: CourierNode, event: Event, actions: Sequence[Action]) -> None:
        match event:
            case Started():
                step = max(self._steps.pop(address, {}).values(), default=(0, 0))
                if address == CLOUD:
                    self._opened_in_earlier_lives = max(self._opened_in_earlier_lives, step[0])
            case JobDone(Conclude(), Conclusion(state, sent)):
                self._latest = state, sent
                self._made.add(sent)
            case JobDone(Blend(), blended):
                self._made.add(blended.base.sent)
        for action in actions:
            match action:
                case Record(RoundEnded(alarm=True)) if isinstance(node, Cloud):
                    self._latest = node.state, node.sent
                    self._made.add(node.sent)
                case Send(message=Chunk(piece=piece)) if address == CLOUD:
                    _require(piece.parcel in self._latest, "the cloud has gone back to an earlier model")
                case Send(to=rsu, message=Offer(note=Open(plan))):
                    _require(plan.round > self._opened_in_earlier_lives, f"version {plan.round} opened twice")
                    self._advance(address, rsu, plan)
                case Send(to=vehicle, message=Offer(note=Invitation(plan))):
                    self._advance(address, vehicle, plan)
                case RunJob(Train(state=state)) if state not in self._made:
                    raise BrokenInvariant(f"{address} trains on a model that nobody made")
                case RunJob(Train(plan=plan) | Learn(plan=plan)):
                    self._advance(address, address, plan)

    def _advance(self, address: str, peer: str, plan: Plan) -> None:
        last = self._steps[address].get(peer, (0, 0))
        _require(plan.step >= last, f"{address} has gone back from {last} to {plan.step}")
        self._steps[address][peer] = plan.step


class _Capacity:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity

    def see(self, address: str, node: CourierNode, event: Event, actions: Sequence[Action]) -> None:
        if isinstance(node, Rsu):
            invited = (peer for peer, notes in node.courier.outgoing.items() if "Invitation" in notes)
            uploading = (
                own.sender for own in node.courier.incoming.values() if own.sender not in (None, CLOUD)
            )
            served = {*node.admission.serving, *invited, *uploading}
            _require(len(served) <= self._capacity, f"{address} serves {len(served)} vehicles at once")


class _Budgets:
    """Whatever leaves a holder is in its stored ledger by then, and the ledger is within the budget."""

    def __init__(self, cast: Cast) -> None:
        self._terms = cast.learner.privacy.terms if cast.learner.privacy else None
        self._charges: dict[str, int] = defaultdict(int)
        self._released: dict[str, set[object]] = defaultdict(set)
        self._tranches: set[bytes] = set()
        self._own: dict[str, Parcel] = {}

    def is_spent(self, holder: str) -> bool:
        terms = self._terms
        return bool(terms and not terms.noises_inputs and self._charges[name_of(holder)] >= terms.releases)

    def see(self, address: str, node: CourierNode, event: Event, actions: Sequence[Action]) -> None:
        if not (terms := self._terms):
            return
        holder = name_of(address)
        for action in actions:
            match action:
                case Persist(name, data) if is_tranche(name):
                    self._tranches.add(data)
                case Persist(name, data) if is_ledger_file(name):
                    self._charges[holder] = len(charges := json.loads(data)["charges"])
                    # Each tranche has records of its own, so there may be any number of them.
                    moments = [charge["until"] for charge in charges]
                    is_within = (
                        moments == sorted(set(moments))
                        if terms.noises_inputs
                        else len(charges) <= terms.releases
                    )
                    _require(is_within, f"{holder} has overspent its budget")
                case RunJob(Train(tranches=tranches) | Learn(tranches=tranches)) if terms.noises_inputs:
                    _require(
                        self._tranches.issuperset(tranches), f"{address} trains on noise it has not stored"
                    )
                    self._release(holder, *tranches)
                case RunJob(Combine(parcels=parcels)) if address in parcels:
                    self._own[address] = parcels[address]
                case Send(message=Offer(note=Partial())) if address in self._own and not terms.noises_inputs:
                    self._release(holder, self._own[address])
                case Send(message=Offer(note=Update())) if (
                    isinstance(node, Vehicle) and not terms.noises_inputs
                ):
                    self._release(holder, *filter(None, [node.update]))

    def _release(self, holder: str, *releases: object) -> None:
        self._released[holder].update(releases)
        released, paid = len(self._released[holder]), self._charges[holder]
        _require(
            released <= paid, f"{holder} has made {released} releases, and its stored ledger shows {paid}"
        )
