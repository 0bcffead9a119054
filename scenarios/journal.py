"""The account of a run, kept from the nodes' records."""

import time
from dataclasses import dataclass, field

from broker.contract import Seconds
from broker.records import (
    Answered,
    Charged,
    Entry,
    HandedOver,
    Learnt,
    RoundEnded,
    RunEnded,
    TransferEnded,
    UpdateSeen,
)
from broker.topics import role_of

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


@dataclass
class Journal:
    began: float = field(default_factory=time.time)
    rounds: list[Round] = field(default_factory=list)
    updates: dict[int, dict[str, tuple[int, UpdateSeen]]] = field(default_factory=dict)
    """By round and vehicle, the entry that stands and its author's tier."""
    transfers: list[tuple[str, Seconds, TransferEnded]] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    charges: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    """By holder, each level in its ledger, with the round of this run in which it was first seen."""
    lessons: dict[str, list[Learnt]] = field(default_factory=dict)
    answers: list[tuple[str, Seconds, Answered]] = field(default_factory=list)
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
                updates, tier = self.updates.setdefault(entry.round, {}), TIERS[role_of(node)]
                # What a vehicle does after a round has ended no longer changes why its update missed it.
                is_news = tier > 0 or entry.round > len(self.rounds)
                if entry.vehicle not in updates or (is_news and tier >= updates[entry.vehicle][0]):
                    updates[entry.vehicle] = tier, entry
            case TransferEnded():
                self.transfers.append((node, now, entry))
            case HandedOver():
                self.handovers += 1
            case Charged(levels):
                known = self.charges.setdefault(node, [])
                known += [(len(self.rounds) + 1, level) for level in levels[len(known) :]]
            case Learnt():
                self.lessons.setdefault(node, []).append(entry)
            case Answered():
                self.answers.append((node, now, entry))
            case RunEnded():
                self.end(now, entry)
            case RoundEnded():
                accepted = sum(
                    seen.fate == "accepted" for _, seen in self.updates.get(entry.round, {}).values()
                )
                wall, fields = time.time() - self.began, vars(entry) | vars(entry.scores)
                del fields["scores"]
                self.rounds.append(
                    Round(simulated_seconds=now, wall_seconds=wall, updates=accepted, **fields)
                )
                return self.rounds[-1]
        return None

    def end(self, now: Seconds, ended: RunEnded) -> None:
        """The first reason stands."""
        if self.ended is None:
            self.ended, self.seconds = ended, now

    def fates(self) -> list[UpdateSeen]:
        """Every update that a vehicle began to train, by round and vehicle."""
        return [
            seen if number <= len(self.rounds) else UpdateSeen(number, vehicle, seen.rsu, "unfinished")
            for number, updates in sorted(self.updates.items())
            for vehicle, (_, seen) in sorted(updates.items())
        ]
