"""What an RSU of the edge service has computed: lessons on its own records, and predictions."""

import functools
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from broker.codec import MAX_CHUNK_BYTES
from broker.errors import ProtocolError
from broker.messages import Answer, Plan
from broker.parcel import Parcel, pack_arrays, unpack_arrays
from learning.learner import Learner
from learning.serial import outputs_of, with_weights
from learning.task import Task

LEAST_JUDGED, MOST_JUDGED = 30, 1000


@dataclass(frozen=True)
class Outcome:
    update: Parcel
    samples: int
    new_records: int
    drop: float


@dataclass(frozen=True)
class Learn:
    """`plan.epochs` passes over the records that have arrived, going on from `start`."""

    rsu: str
    plan: Plan
    start: Parcel
    number: int
    tranches: tuple[bytes, ...]
    opened: float
    until: float
    """The moments, from 0 to 1, at which the round opened and at which this lesson began."""
    judged: Parcel | None
    """The global state, if a drop is to be looked for."""

    def run(self, learner: Learner) -> Outcome:
        task = Task(
            self.rsu, state=self.start.arrays(), number=self.number, until=self.until, **vars(self.plan)
        )
        [update] = learner.local_steps([(task, self.tranches)])
        before, samples = (learner.samples(self.rsu, moment) for moment in (self.opened, self.until))
        return Outcome(Parcel.of(update), samples, samples - before, self._drop(learner))

    def _drop(self, learner: Learner) -> float:
        """The fall in accuracy, or for regression the error's rise as a share of what it was."""
        trainer = learner.trainer
        rows = trainer.rows(self.rsu, 0, self.opened), trainer.rows(self.rsu, self.opened, self.until)
        if not self.judged or min(map(len, rows)) < LEAST_JUDGED:
            return 0.0
        old, new = (
            trainer.evaluate(self.judged.arrays(), trainer.records.subset(own[:MOST_JUDGED])).errors.mean()
            for own in rows
        )
        rise = new - old if trainer.records.has_classes else (new - old) / max(old, 1e-12)
        return float(rise) if 0 < rise < np.inf else 0.0


@dataclass(frozen=True)
class Predict:
    """The asker brings the inputs, so an answer tells of the RSU's records only through the model."""

    asker: str
    serial: int
    round: int
    state: Parcel
    inputs: bytes

    def run(self, learner: Learner) -> Answer:
        shape = learner.data.input_shape
        try:
            x = unpack_arrays(self.inputs)["x"]
        except (ProtocolError, KeyError):
            return self._refusal("the request holds no array x")
        if x.dtype != np.float32 or x.shape[1:] != shape or not len(x) or not np.isfinite(x).all():
            return self._refusal(
                f"it takes finite float32 records of shape {shape}, not {x.dtype}{x.shape[1:]}"
            )
        if 4 * len(x) * learner.data.outputs > MAX_CHUNK_BYTES:
            return self._refusal("the answer would be too long")
        outputs = outputs_of(_model(learner.trainer.model, self.state), torch.tensor(x))
        return Answer(self.serial, self.round, pack_arrays({"outputs": outputs.numpy()}))

    def _refusal(self, why: str) -> Answer:
        return Answer(self.serial, self.round, b"", why)


@functools.lru_cache(maxsize=32)
def _model(blank: nn.Module, state: Parcel) -> nn.Module:
    return with_weights(blank, state.arrays()).eval()
