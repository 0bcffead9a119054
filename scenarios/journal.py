"""The account of a run, kept from the nodes' records."""

import bisect
import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from broker.contract import Seconds
from broker.errors import Reason
from broker.records import (
    Answered,
    Charged,
    Entry,
    HandedOver,
    Learnt,
    Mustered,
    Refused,
    RoundEnded,
    RunEnded,
    TransferEnded,
    UpdateSeen,
    Worked,
)
from broker.topics import role_of
from scenarios.sightings import AFTERTHOUGHT, Sightings
from scenarios.tape import Tape

TIERS = {"vehicle": 0, "rsu": 1, "cloud": 2}


@dataclass(frozen=True)
class Round:
    """A finished round. The scores are None in rounds that were not evaluated."""

    round: int
    simulated_seconds: float
    wall_seconds: float
    accuracy: float | None
    loss: float | None
    updates: int
    validation_accuracy: float | None
    attack_success_rate: float | None
    learning_rate: float
    closed_by: str
    mae: float | None
    validation_loss: float | None
    validation_mae: float | None
    level: float | None
    alarm: bool
    version: int
    metric: float | None


@dataclass
class Tally:
    """One node's refusals for one reason. The sender and the detail are the first one's."""

    sender: str
    detail: str
    first: Seconds
    last: Seconds = 0.0
    count: int = 0


@dataclass
class Journal:
    began: float = field(default_factory=time.time)
    rounds: list[Round] = field(default_factory=list)
    updates: Sightings = field(default_factory=Sightings)
    accepted: int = 0
    """Since the last round ended."""
    transfers: Tape[TransferEnded] = field(default_factory=lambda: Tape("transfers"))
    files: dict[str, bytes] = field(default_factory=dict)
    charges: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    """By holder, each level in its ledger, with the round of this run in which it was first seen."""
    lessons: Tape[Learnt] = field(default_factory=lambda: Tape("lessons"))
    answers: Tape[Answered] = field(default_factory=lambda: Tape("answers"))
    jobs: Tape[Worked] = field(default_factory=lambda: Tape("jobs"))
    refusals: dict[tuple[str, Reason], Tally] = field(default_factory=dict)
    resumed_after: list[int] = field(default_factory=list)
    """The rounds whose checkpoints the run went on from."""
    mustered: Seconds | None = None
    machines: dict[str, str] | None = None
    """On a testbed: those that took no part or not to the end, and why."""
    ended: RunEnded | None = None
    seconds: Seconds = 0.0
    bytes_up: int = 0
    bytes_down: int = 0
    handovers: int = 0
    vehicles_seen: int = 0
    cohorts: int = 0
    trained: int = 0

    def record(self, node: str, now: Seconds, entry: Entry) -> Round | None:
        """Returns the round that this entry finished, if it did."""
        match entry:
            case UpdateSeen():
                tier = TIERS[role_of(node)]
                # What a vehicle does after a round has ended no longer changes why its update missed it.
                is_news = tier > 0 or self.round_of(entry.round + entry.staleness) >= self.round_at(now)
                self.updates.add(tier if is_news else AFTERTHOUGHT, entry)
                self.accepted += entry.fate == "accepted"
            case TransferEnded():
                self.transfers.append(node, now, entry)
            case HandedOver():
                self.handovers += 1
            case Charged(levels):
                known = self.charges.setdefault(node, [])
                known += [(self.round_at(now), level) for level in levels[len(known) :]]
            case Learnt():
                self.lessons.append(node, now, entry)
            case Answered():
                self.answers.append(node, now, entry)
            case Worked():
                self.jobs.append(node, now, entry)
                self.trained, self.cohorts = (
                    n + (entry.job == "train") for n in (self.trained, self.cohorts)
                )
            case Refused(reason, sender, detail, count):
                if not (tally := self.refusals.get((node, reason))):
                    tally = self.refusals[node, reason] = Tally(sender[:200], detail[:200], now)
                tally.last, tally.count = now, tally.count + count
            case Mustered() if self.mustered is None:
                self.mustered = now
            case RunEnded():
                self.end(now, entry)
            case RoundEnded():
                accepted, self.accepted = self.accepted, 0
                wall, fields = time.time() - self.began, vars(entry) | vars(entry.scores)
                del fields["scores"]
                self.updates.tidy(before=entry.version)
                self.rounds.append(
                    Round(simulated_seconds=now, wall_seconds=wall, updates=accepted, **fields)
                )
                return self.rounds[-1]
        return None

    def end(self, now: Seconds, ended: RunEnded) -> None:
        """The first reason stands."""
        if self.ended is None:
            self.ended, self.seconds = ended, now

    def fates(self) -> Iterator[UpdateSeen]:
        """Every update that a vehicle began to train, under the round that judged it or else its own."""

        def final(tier: int, seen: UpdateSeen) -> UpdateSeen:
            # One that its vehicle has carried off the road is lost, though it could still have counted.
            if self._is_open(replace(seen, staleness=0) if seen.fate == "out-of-range" else seen):
                return UpdateSeen(
                    len(self.rounds) + 1, seen.vehicle, seen.rsu, "unfinished", edge_round=seen.edge_round
                )
            staleness = seen.staleness if tier == TIERS["cloud"] else 0
            return replace(seen, round=self.round_of(seen.round + staleness), staleness=staleness)

        waiting: dict[int, list[UpdateSeen]] = {}
        for version, words in itertools.chain(self.updates.by_version(), [(None, ())]):
            # No update is judged in a round before its own.
            for round in sorted(r for r in waiting if version is None or r < self.round_of(version)):
                yield from sorted(waiting.pop(round), key=lambda s: (s.edge_round, s.vehicle, s.staleness))
            for word in words:
                seen = final(*word)
                waiting.setdefault(seen.round, []).append(seen)

    def round_of(self, version: int) -> int:
        return bisect.bisect_left(self.rounds, version, key=lambda done: done.version) + 1

    def round_at(self, time: Seconds) -> int:
        """Another machine's records come late, so their own time says which round they fall in."""
        return bisect.bisect_right(self.rounds, time, key=lambda done: done.simulated_seconds) + 1

    def _is_open(self, seen: UpdateSeen) -> bool:
        return self.round_of(seen.round + seen.staleness) > len(self.rounds)
