"""An RSU is a gateway: it serves vehicles on its road link, and answers to the cloud on its backhaul."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from broker.contract import (
    Action,
    Connect,
    Event,
    JobDone,
    LinkDown,
    LinkUp,
    Received,
    RunJob,
    Seconds,
    Send,
    Started,
    Subscribe,
)
from broker.courier import Confirmed, Delivered, Happening, Offered
from broker.errors import Reason
from broker.messages import (
    Beacon,
    Close,
    Gone,
    Hello,
    Invitation,
    Manifest,
    Offer,
    Open,
    Partial,
    Places,
    Plan,
    Serve,
    Spent,
    Status,
    Step,
    Update,
    Weights,
)
from broker.node import FROM_ANY_PEER, CourierNode
from broker.parcel import Parcel
from broker.records import Fate, UpdateSeen
from broker.topics import ANYONE, BACKHAUL, CLOUD, EVERYONE, ROAD, name_of
from rsu_edge.admission import Admission
from rsu_edge.jobs import Base, Combine, Inspect, Inspection

FROM_THE_CLOUD = FROM_ANY_PEER | {Beacon, Open, Places, Close, Weights, Serve}
FROM_A_VEHICLE = FROM_ANY_PEER | {Hello, Update, Spent}
MUTE: Seconds = 30.0
"""A vehicle that leaves invitations unanswered for so long is taken to be gone, though no will has come."""


@dataclass(frozen=True)
class Held:
    parcel: Parcel
    samples: int
    step: Step


@dataclass
class Rsu(CourierNode):
    address: str
    update_bytes: int
    admission: Admission
    deadline: Seconds = math.inf
    grace: int = 0
    """For how many more rounds than its own an update counts. With any, vehicles work on across rounds."""
    round: int = 0
    plan: Plan | None = None
    """Set while the round is open."""
    last_plan: Plan | None = None
    base: Base | None = None
    factors: dict[str, float] = field(default_factory=dict)
    granted: Places = field(default_factory=lambda: Places(0, 0))
    places_taken: int = 0
    held: dict[str, Held] = field(default_factory=dict)
    """For the next manifest."""
    listed: dict[str, Held] = field(default_factory=dict)
    """In the last one, until their weights come."""
    unanswered: dict[str, Seconds] = field(default_factory=dict)
    """When each vehicle was first invited since it was last heard."""
    unreported: list[str] = field(default_factory=list)
    spent: set[str] = field(default_factory=set)
    """Vehicles with no budget left, until the cloud has heard of them."""
    status: Status | None = None
    """The last one posted."""
    status_confirmed: bool = False
    """Or else the cloud's beacon, which asks for the first."""

    def handle(self, event: Event, now: Seconds) -> list[Action]:
        if isinstance(event, Received):
            self.unanswered.pop(event.sender, None)
        return super().handle(event, now)

    def react(self, happening: Happening, now: Seconds) -> None:
        match happening:
            case Started():
                self.do(Connect(ROAD, tell=EVERYONE), Connect(BACKHAUL, tell=CLOUD, keep_session=True))
            case LinkUp(link) if link == ROAD:
                self.do(Subscribe(ROAD, self.address, ANYONE), Send(ROAD, EVERYONE, Beacon()))
            case LinkUp():
                self.do(Subscribe(BACKHAUL, self.address, CLOUD))
                self.look_for_beacon(BACKHAUL, CLOUD)
            case LinkDown(link) if link == ROAD:
                # Their wills may be lost too. Those still here will answer the next beacon.
                for vehicle in sorted(self.admission.attached):
                    self._part_with(vehicle)
            case JobDone(Inspect(round), inspection) if round == self.round:
                self._send_manifest(inspection)
            case JobDone(Combine(Plan(round)), partial) if round == self.round:
                self.courier.post(BACKHAUL, CLOUD, Partial(round), partial)
            case Confirmed(_, Status()):
                self.status_confirmed = True
            case Confirmed(_, Spent(holders)):
                self.spent.difference_update(holders)
            case Received(sender=sender) | Offered(sender=sender) | Delivered(sender=sender):
                if sender == CLOUD:
                    self._hear_cloud(happening, now)
                else:
                    self._hear_vehicle(happening, now)
        self._invite(now)
        self._report(now)

    def takes(self, link: str, sender: str) -> frozenset[type]:
        if link == BACKHAUL:
            return FROM_THE_CLOUD if sender == CLOUD else frozenset()
        return FROM_A_VEHICLE if sender in self.expected.holders else frozenset()

    def _hear_cloud(self, happening: Happening, now: Seconds) -> None:
        match happening:
            case Received(message=Beacon()):
                self.courier.hasten(CLOUD)
                self.unreported, self.status, self.status_confirmed = list(self.held), None, True
            case Offered(offer=Offer(note=Open(plan))) if plan.round > self.round:
                self.courier.accept(happening, now)
            case Offered():
                self.courier.decline(happening)
                self.courier.refuse("old-round", CLOUD, type(happening.offer.note).__name__)
            case Delivered(_, Open(plan) as note, Parcel() as state) if plan.round > self.round:
                self._open(note, state, now)
            case Delivered(_, Places() as places):
                self.granted = max(self.granted, places, key=lambda p: (p.round, p.total))
            case Delivered(_, Close(round)) if round > self.round:
                self.courier.discard(CLOUD)
                self._enter(round)
                self._send_manifest(Inspection({}, None))
            case Delivered(_, Close(round)) if round == self.round and self.plan:
                self._close()
            case Delivered(_, Weights(round, weights)) if round == self.round and not self.plan:
                if self.last_plan and self.base and weights and weights.keys() <= self.listed.keys():
                    parcels = {vehicle: self.listed[vehicle].parcel for vehicle in weights}
                    self.do(
                        RunJob(Combine(self.last_plan, name_of(self.address), self.base, parcels, weights))
                    )
                self.listed = {}

    def _hear_vehicle(self, happening: Happening, now: Seconds) -> None:
        match happening:
            case Delivered(vehicle, Hello() as hello):
                self._welcome(vehicle, hello, now)
            case Delivered(vehicle, Spent()):
                self._part_with(vehicle)
                self.spent.add(vehicle)
                self.courier.post(BACKHAUL, CLOUD, Spent(tuple(sorted(self.spent))))
            case Received(_, vehicle, Gone()):
                self._part_with(vehicle)
            case Offered(offer=Offer(note=Update(round, _, edge_round))):
                self._consider(happening, (round, edge_round), now)
            case Delivered(vehicle, Update(round, samples, edge_round), Parcel() as update):
                self.admission.finish(vehicle, now)
                self.courier.withdraw(vehicle)
                if self._counts((round, edge_round)):
                    self._hold(vehicle, Held(update, samples, (round, edge_round)))

    def _counts(self, step: Step) -> bool:
        """Whether an update that was made for `step` can still be in a manifest."""
        if not self.grace:
            return self.plan is not None and step == self.plan.step
        return self.round + (not self.plan) - self.grace <= step[0] <= self.round and step[0] > step[1] == 0

    def _consider(self, offered: Offered, step: Step, now: Seconds) -> None:
        vehicle, size = offered.sender, offered.offer.size
        if vehicle in self.held or not self._counts(step):
            self.courier.decline(offered)
            reason: Reason = "duplicate" if vehicle in self.held else "old-round"
            self.courier.refuse(reason, vehicle, f"an update for round {step[0]}")
            if self.grace and vehicle in self.admission.serving:
                self._dismiss([vehicle])
        elif vehicle in self.admission.serving and size == self.update_bytes:
            self.courier.accept(offered, now)
        elif vehicle in self.admission.serving:
            self._note(vehicle, step, "invalid", f"{size} bytes instead of {self.update_bytes}")
            self._dismiss([vehicle])
            self.courier.decline(offered)
        else:
            # It may ask again, because it may be next in the queue.
            self.courier.refuse("uninvited", vehicle, f"an update for round {step[0]}")

    def _hold(self, holder: str, update: Held) -> None:
        self.held[holder] = update
        self.unreported.append(holder)
        self._note(holder, update.step, "rsu-lost")

    def _welcome(self, vehicle: str, hello: Hello, now: Seconds) -> None:
        step, admission = (hello.round, hello.edge_round), self.admission
        is_ahead = self.plan is not None and (step, hello.finished) > (self.plan.step, False)
        finished = is_ahead or vehicle in self.held
        admission.attach(vehicle, math.inf if hello.stay is None else now + hello.stay)
        if vehicle in admission.serving and not finished:
            # It keeps its slot, but may have missed or forgotten the invitation.
            self._send_invitation(vehicle)
            return
        admission.release(vehicle)
        self.courier.suspend(vehicle)
        if not finished:
            admission.queue(vehicle, has_place=self._counts(step) and not hello.finished)

    def _part_with(self, vehicle: str) -> None:
        self.admission.detach(vehicle)
        self.courier.suspend(vehicle)
        self.courier.forget(vehicle)
        self.unanswered.pop(vehicle, None)

    def _open(self, note: Open, state: Parcel, now: Seconds) -> None:
        for vehicle in [v for v, since in self.unanswered.items() if now - since > MUTE]:
            self._part_with(vehicle)
        self._dismiss([v for v, since in self.admission.serving.items() if now - since > self.deadline])
        self._enter(note.plan.round)
        self.plan, self.last_plan, self.base, self.factors = note.plan, note.plan, Base(state), note.factors

    def _close(self) -> None:
        assert self.base
        self.listed, self.held, self.unreported = self.held, {}, []
        self._stop_inviting()
        self.do(
            RunJob(Inspect(self.round, self.base, {v: update.parcel for v, update in self.listed.items()}))
        )

    def _enter(self, round: int) -> None:
        self.held = {v: update for v, update in self.held.items() if update.step[0] + self.grace >= round}
        self.round, self.places_taken, self.listed, self.unreported = round, 0, {}, list(self.held)
        self._stop_inviting()

    def _stop_inviting(self) -> None:
        if not self.grace:
            self._dismiss_all()
        self.admission.queue_all(but=self.held)
        self.plan = None

    def _dismiss_all(self) -> None:
        self._dismiss({*self.admission.serving, *self.admission.returning, *self.courier.incoming} - {CLOUD})

    def _dismiss(self, vehicles: Iterable[str]) -> None:
        for vehicle in sorted(vehicles):
            self.courier.withdraw(vehicle)
            self.courier.discard(vehicle)
            self.admission.release(vehicle)

    def _invite(self, now: Seconds) -> None:
        if not self.plan:
            return
        if self.granted.round == self.round:
            self.admission.places += self.granted.total - self.places_taken
            self.places_taken = self.granted.total
        for vehicle in self.admission.admit(now):
            self.unanswered.setdefault(vehicle, now)
            self._send_invitation(vehicle)

    def _send_invitation(self, vehicle: str) -> None:
        if self.base and (plan := self.plan or self.last_plan):
            self.courier.post(ROAD, vehicle, self._invitation(vehicle, plan), self.base.sent)

    def _invitation(self, vehicle: str, plan: Plan) -> Invitation:
        return Invitation(plan, self.factors.get(vehicle, 1.0))

    def _status(self, now: Seconds) -> Status:
        own = self.admission
        counts = len(own.attached), own.unplaced, own.busy, self.places_taken
        return Status(self.round, *counts, tuple(self.unreported), min(own.leaving(now), own.unplaced))

    def _report(self, now: Seconds) -> None:
        """One status is in flight at a time, so a burst of changes costs two messages and no delay."""
        if self.status_confirmed and (status := self._status(now)) != self.status:
            self.courier.post(BACKHAUL, CLOUD, status)
            self.status, self.status_confirmed, self.unreported = replace(status, arrived=()), False, []

    def _send_manifest(self, inspection: Inspection) -> None:
        for vehicle, flaw in inspection.flaws.items():
            self._note(vehicle, self.listed[vehicle].step, "invalid", flaw)
        sound = {v: update for v, update in sorted(self.listed.items()) if v not in inspection.flaws}
        self.courier.post(BACKHAUL, CLOUD, self._manifest(sound), inspection.evidence)

    def _manifest(self, sound: dict[str, Held]) -> Manifest:
        steps = {vehicle: update.step for vehicle, update in sound.items() if update.step != (self.round, 0)}
        return Manifest(self.round, {vehicle: update.samples for vehicle, update in sound.items()}, steps)

    def _note(self, vehicle: str, step: Step, fate: Fate, detail: str = "") -> None:
        seen = UpdateSeen(step[0], vehicle, self.address, fate, detail=detail, edge_round=step[1])
        if fate == "invalid":
            self.courier.refuse("invalid", vehicle, f"an update: {detail}")
        self.record(replace(seen, staleness=self.round + (fate == "rsu-lost" and not self.plan) - step[0]))
