"""An RSU that aggregates alone several times in a round (Liu et al., ICC 2020).

Only its last edge round goes through the manifest. The earlier ones are in the model that it started from.
"""

from dataclasses import dataclass, field, replace

from broker.contract import CancelTimer, JobDone, RunJob, Seconds, SetTimer, TimerFired
from broker.courier import Happening
from broker.messages import Hello, Invitation, Manifest, Open, Plan, Status, Step
from broker.parcel import Parcel
from rsu_edge.jobs import Base, Blend, Blended
from rsu_edge.node import Held, Rsu


@dataclass(kw_only=True)
class EdgeRoundsRsu(Rsu):
    edge_rounds: int
    crew: int | None = None
    """While it blends: how many places the next edge round has."""
    furthest: Step = (0, 0)
    """That any vehicle had got to before this RSU had a round."""
    is_timed: bool = False
    is_overdue: bool = False
    last: tuple[Base, dict[str, Held]] | None = None
    """The last edge round that ended. It is handed in if the round closes before another has an update."""
    earlier: list[tuple[str, int, float]] = field(default_factory=list)
    """The vehicle, edge round and weight of each update that is in the model."""

    def react(self, happening: Happening, now: Seconds) -> None:
        match happening:
            case TimerFired("edge round"):
                self.is_overdue = True
            case JobDone(Blend(plan), blended) if self.plan == _next(plan) and self.crew is not None:
                self._go_on(blended)
        super().react(happening, now)

    @property
    def _is_early(self) -> bool:
        return self.plan is not None and self.plan.edge_round < self.edge_rounds

    def _open(self, note: Open, state: Parcel, now: Seconds) -> None:
        # After a restart, its vehicles would refuse the edge rounds that they have had.
        had = self.furthest[1] if self.furthest[0] == note.plan.round else 0
        super()._open(
            replace(note, plan=replace(note.plan, edge_round=min(had + 1, self.edge_rounds))), state, now
        )
        self.crew, self.last, self.earlier = None, None, []
        self._stop_timing()

    def _welcome(self, vehicle: str, hello: Hello, now: Seconds) -> None:
        if not self.round:
            self.furthest = max(self.furthest, (hello.round, hello.edge_round))
        super()._welcome(vehicle, hello, now)

    def _close(self) -> None:
        if self.last and not self.held:
            self.base, self.held = self.last
            last = next(iter(self.held.values())).step[1]
            self.earlier = [entry for entry in self.earlier if entry[1] < last]
        self.crew = self.last = None
        super()._close()

    def _invite(self, now: Seconds) -> None:
        if self.crew is not None:
            return
        super()._invite(now)
        if not (self._is_early and self.plan and self.base):
            return
        if self.admission.busy and not self.is_timed:
            self.is_timed = True
            self.do(SetTimer("edge round", self.deadline / self.edge_rounds))
        if self.held and (self.is_overdue or not self.admission.busy):
            held, self.crew = self.held, len(self.held) + self.admission.busy
            parcels, samples = {v: u.parcel for v, u in held.items()}, {v: u.samples for v, u in held.items()}
            self.do(RunJob(Blend(self.plan, self.base, parcels, samples)))
            self.last, self.held, self.unreported, self.plan = (self.base, held), {}, [], _next(self.plan)
            self._dismiss_all()
            self.admission.queue_all(but=())
            self._stop_timing()

    def _go_on(self, blended: Blended) -> None:
        assert self.last and self.crew is not None
        for vehicle, update in self.last[1].items():
            if refusal := blended.refusals.get(vehicle):
                self._note(vehicle, update.step, *refusal)
            else:
                self.earlier.append((vehicle, update.step[1], blended.weights[vehicle]))
        self.base, self.admission.places, self.crew = blended.base, self.crew, None

    def _stop_timing(self) -> None:
        self.is_timed = self.is_overdue = False
        self.do(CancelTimer("edge round"))

    def _invitation(self, vehicle: str, plan: Plan) -> Invitation:
        return replace(super()._invitation(vehicle, plan), home=self.address, make=self.courier.life)

    def _status(self, now: Seconds) -> Status:
        """Until the last edge round, a place stays taken when its update arrives."""
        status = super()._status(now)
        kept = self.crew or len(self.held) * self._is_early
        return replace(
            status,
            busy=status.busy + kept,
            waiting=max(status.waiting - (self.crew or 0), 0),
            arrived=() if self._is_early else status.arrived,
        )

    def _manifest(self, sound: dict[str, Held]) -> Manifest:
        return replace(super()._manifest(sound), earlier=tuple(self.earlier))


def _next(plan: Plan) -> Plan:
    return replace(plan, edge_round=plan.edge_round + 1)
