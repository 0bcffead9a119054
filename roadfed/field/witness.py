"""Which of a machine's records the operator believes. None may stop the results from being computed."""

import math
from collections.abc import Iterator
from dataclasses import is_dataclass

import numpy as np

from broker import topics
from broker.parcel import Parcel
from broker.records import Answered, Charged, HandedOver, Learnt, TransferEnded, UpdateSeen, Witnessed
from learning.privacy.ledger import LOWEST_LEVEL
from scenarios.cast import Cast

LARGEST_NUMBER, LONGEST_TEXT = 2**40, 2000


class Witness:
    def __init__(self, cast: Cast) -> None:
        self._cast, self._holders, self._rsus = cast, frozenset(cast.holders), frozenset(cast.world.rsus)
        self._nodes = frozenset((topics.CLOUD, *cast.world.rsus, *cast.world.vehicles))
        self._answer = {"outputs": np.zeros((1, cast.learner.data.outputs), np.float32)}

    def believes(self, node: str, entry: Witnessed) -> bool:
        return all(map(_is_ordinary, _values(entry))) and self._fits(node, entry)

    def _fits(self, node: str, entry: Witnessed) -> bool:
        learner = self._cast.learner
        match entry:
            case UpdateSeen(_, holder, rsu, fate):
                # Only the cloud accepts an update.
                is_party = node in (holder, rsu) and holder in self._holders and rsu in self._rsus
                return is_party and fate != "accepted"
            case TransferEnded():
                return entry.sender in self._nodes and entry.offset + entry.bytes <= entry.size
            case HandedOver(rsu):
                return rsu in self._rsus
            case Charged(levels):
                if not (learner.privacy and node in self._holders):
                    return False
                cap, releases = learner.privacy.terms.epsilon, learner.privacy.terms.releases
                return len(levels) <= releases and all(LOWEST_LEVEL * cap <= own <= cap for own in levels)
            case Learnt(plan, _, until):
                # The operator takes each lesson again, to compare.
                is_usual = (plan.epochs, plan.batch_size) == (
                    learner.training.epochs,
                    learner.training.batch_size,
                )
                return self._cast.serves and node in self._holders and is_usual and until <= 1
            case Answered(rsu, _, question, _, outputs):
                flaw = Parcel(len(outputs), encoded=outputs).flaw(self._answer)
                return rsu in self._rsus and question < len(learner.data.test) and not flaw
        return True


def _values(entry: object) -> Iterator[object]:
    for value in vars(entry).values():
        yield from _values(value) if is_dataclass(value) else (value,)


def _is_ordinary(value: object) -> bool:
    match value:
        case int() | float():
            return math.isfinite(value) and 0 <= value < LARGEST_NUMBER
        case str():
            return len(value) <= LONGEST_TEXT
    return True
