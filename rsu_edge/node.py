"""An RSU is a gateway: it serves vehicles on its road link, and answers to the cloud on its backhaul."""

from dataclasses import dataclass, field

from broker.contract import (
    Connect,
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
    Spent,
    Status,
    Update,
    Weights,
)
from broker.node import CourierNode
from broker.parcel import Parcel
from broker.records import Fate, UpdateSeen
from broker.topics import ANYONE, BACKHAUL, CLOUD, EVERYONE, ROAD, is_vehicle, name_of
from rsu_edge.admission import Admission
from rsu_edge.jobs import Combine, Inspect, Inspection


@dataclass
class Rsu(CourierNode):
    address: str
    update_bytes: int
    admission: Admission
    round: int = 0
    plan: Plan | None = None
    """Set while the round is open."""
    last_plan: Plan | None = None
    state: Parcel | None = None
    factors: dict[str, float] = field(default_factory=dict)
    granted: Places = field(default_factory=lambda: Places(0, 0))
    places_taken: int = 0
    updates: dict[str, Parcel] = field(default_factory=dict)
    samples: dict[str, int] = field(default_factory=dict)
    unreported: list[str] = field(default_factory=list)
    spent: set[str] = field(default_factory=set)
    """Vehicles with no budget left, until the cloud has heard of them."""
    status: Status | None = None
    """The last one posted."""
    status_confirmed: bool = False
    """Or else the cloud's beacon, which asks for the first."""

    def react(self, happening: Happening, now: Seconds) -> None:
        match happening:
            case Started():
                self.do(Connect(ROAD, tell=EVERYONE), Connect(BACKHAUL, tell=CLOUD, keep_session=True))
            case LinkUp(link) if link == ROAD:
                self.do(Subscribe(ROAD, self.address, ANYONE), Send(ROAD, EVERYONE, Beacon()))
            case LinkUp():
                self.do(Subscribe(BACKHAUL, self.address, CLOUD), Subscribe(BACKHAUL, EVERYONE, CLOUD))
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
                elif is_vehicle(sender):
                    self._hear_vehicle(happening, now)
        self._invite()
        self._report()

    def _hear_cloud(self, happening: Happening, now: Seconds) -> None:
        match happening:
            case Received(message=Beacon()):
                self.courier.hasten(CLOUD)
                self.unreported, self.status, self.status_confirmed = list(self.samples), None, True
            case Offered(offer=Offer(note=Open(plan))) if plan.round > self.round:
                self.courier.accept(happening, now)
            case Offered():
                self.courier.decline(happening)
            case Delivered(_, Open(plan, factors), Parcel() as state) if plan.round > self.round:
                self._enter(plan.round)
                self.plan, self.last_plan, self.state, self.factors = plan, plan, state, factors
                self.admission.begin_round()
            case Delivered(_, Places() as places):
                self.granted = max(self.granted, places, key=lambda p: (p.round, p.total))
            case Delivered(_, Close(round)) if round > self.round:
                self.courier.discard(CLOUD)
                self._enter(round)
                self._send_manifest(Inspection({}, None))
            case Delivered(_, Close(round)) if round == self.round and self.plan and self.state:
                self._stop_serving()
                self.do(RunJob(Inspect(round, self.state, dict(self.updates))))
            case Delivered(_, Weights(round, weights)) if round == self.round and not self.plan:
                if self.last_plan and self.state and weights and weights.keys() <= self.updates.keys():
                    held = {vehicle: self.updates[vehicle] for vehicle in weights}
                    self.do(RunJob(Combine(self.last_plan, name_of(self.address), self.state, held, weights)))
                self.updates = {}

    def _hear_vehicle(self, happening: Happening, now: Seconds) -> None:
        match happening:
            case Delivered(vehicle, Hello() as hello):
                self._welcome(vehicle, hello)
            case Delivered(vehicle, Spent()):
                self._part_with(vehicle)
                self.spent.add(vehicle)
                self.courier.post(BACKHAUL, CLOUD, Spent(tuple(sorted(self.spent))))
            case Received(_, vehicle, Gone()):
                self._part_with(vehicle)
            case Offered(_, vehicle, Offer(size=size, note=Update(round))) if (
                self.plan and round == self.round
            ):
                if vehicle in self.samples:
                    self.courier.decline(happening)
                elif vehicle in self.admission.serving and size == self.update_bytes:
                    self.courier.accept(happening, now)
                elif vehicle in self.admission.serving:
                    self._note(vehicle, "invalid", f"{size} bytes instead of {self.update_bytes}")
                    self.admission.release(vehicle)
                    self.courier.decline(happening)
            case Offered():
                self.courier.decline(happening)
            case Delivered(vehicle, Update(round, samples), Parcel() as update) if (
                self.plan and round == self.round
            ):
                self.updates[vehicle], self.samples[vehicle] = update, samples
                self.unreported.append(vehicle)
                self.admission.release(vehicle)
                self._note(vehicle, "rsu-lost")

    def _welcome(self, vehicle: str, hello: Hello) -> None:
        has_place = hello.round == self.round
        finished = vehicle in self.samples or (has_place and hello.finished)
        if self.plan and vehicle in self.admission.serving and not finished:
            # It keeps its slot, but may have missed or forgotten the invitation.
            self._send_invitation(vehicle, self.plan)
            return
        self._part_with(vehicle)
        self.admission.attached.add(vehicle)
        if self.plan and not finished:
            self.admission.queue(vehicle, has_place)

    def _part_with(self, vehicle: str) -> None:
        self.admission.attached.discard(vehicle)
        self.admission.release(vehicle)
        self.courier.suspend(vehicle)

    def _enter(self, round: int) -> None:
        self._stop_serving()
        self.round, self.places_taken, self.updates, self.samples, self.unreported = round, 0, {}, {}, []

    def _stop_serving(self) -> None:
        for vehicle in sorted(self.admission.serving):
            self.courier.withdraw(vehicle)
        for sender in [sender for sender in self.courier.incoming if sender != CLOUD]:
            self.courier.discard(sender)
        self.admission.end_round()
        self.plan = None

    def _invite(self) -> None:
        if not self.plan:
            return
        if self.granted.round == self.round:
            self.admission.places += self.granted.total - self.places_taken
            self.places_taken = self.granted.total
        for vehicle in self.admission.admit():
            self._send_invitation(vehicle, self.plan)

    def _send_invitation(self, vehicle: str, plan: Plan) -> None:
        self.courier.post(ROAD, vehicle, Invitation(plan, self.factors.get(vehicle, 1.0)), self.state)

    def _report(self) -> None:
        """One status is in flight at a time, so a burst of changes costs two messages and no delay."""
        if not self.status_confirmed:
            return
        admission = self.admission
        counts = (self.round, len(admission.attached), admission.unplaced, admission.busy, self.places_taken)
        if self.unreported or self.status != Status(*counts, ()):
            self.courier.post(BACKHAUL, CLOUD, Status(*counts, tuple(self.unreported)))
            self.status, self.status_confirmed, self.unreported = Status(*counts, ()), False, []

    def _send_manifest(self, inspection: Inspection) -> None:
        flaws = inspection.flaws
        for vehicle, flaw in flaws.items():
            self._note(vehicle, "invalid", flaw)
        sound = {
            vehicle: samples for vehicle, samples in sorted(self.samples.items()) if vehicle not in flaws
        }
        self.courier.post(BACKHAUL, CLOUD, Manifest(self.round, sound), inspection.evidence)

    def _note(self, vehicle: str, fate: Fate, detail: str = "") -> None:
        self.record(UpdateSeen(self.round, vehicle, self.address, fate, detail=detail))
