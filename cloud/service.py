"""The cloud of the edge service: it calls in the RSUs' models whenever a rule is met."""

from dataclasses import dataclass, field

from broker.contract import Seconds, SetTimer
from broker.courier import Delivered, Happening
from broker.messages import Progress, Serve, Status
from broker.records import ClosedBy, Ending
from broker.topics import BACKHAUL
from cloud.node import Cloud


@dataclass(kw_only=True)
class ServiceCloud(Cloud):
    interval: Seconds
    new_records: int | None
    drop: float | None
    serve_after: Seconds
    progress: dict[str, Progress] = field(default_factory=dict)
    overdue: bool = False
    """The interval is over, and no RSU has a lesson to hand in yet."""

    def _hear(self, happening: Happening, now: Seconds) -> None:
        if isinstance(happening, Delivered) and isinstance(happening.note, Progress):
            self.progress[happening.sender] = happening.note
            # No vehicle takes part, and an RSU that reports is there.
            happening = Delivered(happening.sender, Status(happening.note.round, 0, 0, 0, 0, ()))
        super()._hear(happening, now)

    def _in_reach(self) -> int:
        return len(self.rsus.keys() - self.spent)

    @property
    def _longest_round(self) -> Seconds:
        return self.interval

    def _closed_by(self, timed_out: bool) -> ClosedBy | None:
        reports = [own for rsu, own in self.progress.items() if own.round == self.round and rsu in self.rsus]
        if self.drop and any(own.drop >= self.drop for own in reports):
            return "drop"
        if self.new_records and sum(own.new_records for own in reports) >= self.new_records:
            return "data"
        ready = any(own.lessons for own in reports) or self._all_spent
        return "time" if self.overdue and ready else None

    def _next_phase(self, now: Seconds, timed_out: bool) -> None:
        if self.ending:
            super()._end(self.ending)
        elif self.phase == "open" and timed_out:
            self.overdue = True
        else:
            super()._next_phase(now, timed_out)
            self.overdue = False

    def _outlive_the_world(self, now: Seconds) -> None:
        """The RSUs need no vehicles to train."""

    def _end(self, ending: Ending) -> None:
        if not self.serve_after:
            super()._end(ending)
            return
        self.phase, self.ending = "ended", ending
        self.do(SetTimer("phase", self.serve_after))
        for rsu in sorted(self.roster):
            self.courier.post(BACKHAUL, rsu, Serve(self.round), self.state)
