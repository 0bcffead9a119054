"""A model and its data: local training by the fastest path that is right, and evaluation."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from learning.anatomy import examine, weights_of
from learning.arrays import Array, Arrays
from learning.cohort import train_cohort
from learning.cores import side_by_side
from learning.data import Records
from learning.serial import train_serial, with_weights
from learning.streams import stream, torch_seed, torch_seeded
from learning.task import Lesson, Task
from learning.tracing import CohortForm, Unbatchable

# Fixed, not read from the machine, so that the machine does not decide who trains with whom.
COHORT_BYTES = 10 * 2**20
LARGEST_COHORT = 10
EVALUATION_BYTES = 8 * 2**20


@dataclass(frozen=True)
class Score:
    accuracy: float
    loss: float


class Trainer:
    def __init__(
        self,
        model: nn.Module,
        records: Records,
        shards: Mapping[str, Array],
        seed: int,
        why_serial: str | None,
    ) -> None:
        self.model, self.records, self.shards, self.seed = model, records, shards, seed
        self.anatomy = examine(model, records.x.shape[1:])
        self.why_serial = why_serial
        """Why vehicles train one at a time: the caller's reason, or else the model's."""
        self._form: CohortForm | None = None
        trial = self._trial()
        expected = [self._train_alone(lesson) for lesson in trial]
        if why_serial is None:
            try:
                self._form = self._proven_form(trial, expected)
            except Unbatchable as reason:
                self.why_serial = f"the model cannot be batched: {reason}"

    @property
    def engine(self) -> str:
        return "cohort" if self._form else "serial"

    def train(self, tasks: Sequence[Task]) -> list[Arrays]:
        """Each task's weights after SGD on its vehicle's shard."""

        def run(cohort: list[int]) -> list[Arrays]:
            lessons = [self._lesson(tasks[place]) for place in cohort]
            if self._form:
                return train_cohort(self._form, self.records, lessons)
            return [self._train_alone(lesson) for lesson in lessons]

        cohorts = self.cohorts(tasks)
        results = itertools.chain(*side_by_side(run, cohorts))
        trained = dict(zip(itertools.chain(*cohorts), results, strict=True))
        return [trained[place] for place in range(len(tasks))]

    def cohorts(self, tasks: Sequence[Task]) -> list[list[int]]:
        """Who trains with whom, as places in `tasks`. Neither their order nor the machine changes it."""

        def settings(place: int) -> tuple[float, ...]:
            task = tasks[place]
            return task.learning_rate, task.momentum, task.batch_size, task.epochs

        def size(place: int) -> int:
            return len(self.shards[tasks[place].vehicle])

        order = sorted(
            range(len(tasks)), key=lambda p: (settings(p), -size(p), tasks[p].vehicle, tasks[p].round)
        )
        if not self._form:
            return [[place] for place in order]
        cohorts = []
        for _, group in itertools.groupby(order, settings):
            alike = list(group)
            batch = min(tasks[alike[0]].batch_size, size(alike[0]))
            footprint = 4 * (self.anatomy.parameters + batch * self.anatomy.activations)
            most = min(max(COHORT_BYTES // footprint, 1), LARGEST_COHORT)
            # An even number of cohorts keeps two cores busy to the end.
            count = min(2 * math.ceil(len(alike) / most / 2), len(alike))
            cohorts += [part.tolist() for part in np.array_split(alike, count)]
        return cohorts

    def evaluate(self, weights: Arrays, records: Records) -> Score:
        model = with_weights(self.model, weights).eval()
        size = max(EVALUATION_BYTES // (4 * self.anatomy.activations + 1), 16)

        @torch.no_grad()
        def measure(start: int) -> tuple[int, float]:
            x, y = records.batch(slice(start, start + size))
            scores = model(x)
            return int((scores.argmax(1) == y).sum()), float(cross_entropy(scores, y, reduction="sum"))

        right, losses = zip(*side_by_side(measure, range(0, len(records), size)), strict=True)
        return Score(sum(right) / len(records), sum(losses) / len(records))

    def _lesson(self, task: Task) -> Lesson:
        rng, shard = stream(self.seed, "batches", task.vehicle, task.round), self.shards[task.vehicle]
        batches = []
        for _ in range(task.epochs):
            rows = rng.permutation(shard)
            batches += [
                rows[start : start + task.batch_size] for start in range(0, len(rows), task.batch_size)
            ]
        if self.anatomy.mixes_records and task.batch_size > 1:
            batches = [batch for batch in batches if len(batch) > 1]
        return Lesson(task, batches, torch_seed(rng))

    def _train_alone(self, lesson: Lesson) -> Arrays:
        if not self.anatomy.draws_randomly:
            return train_serial(self.model, self.records, lesson)
        with torch_seeded(lesson.seed):
            return train_serial(self.model, self.records, lesson)

    def _trial(self) -> list[Lesson]:
        """Two short, unequal lessons, which bring out a model's faults before a run starts."""
        task = Task("trial", 0, weights_of(self.model), 1, 3, learning_rate=0.01, momentum=0.0)
        rows = np.arange(7) % len(self.records)
        return [Lesson(task, [rows[:3], rows[3:5]], seed=1), Lesson(task, [rows[5:]], seed=2)]

    def _proven_form(self, trial: list[Lesson], expected: list[Arrays]) -> CohortForm:
        """The cohort form, if it learns what the model does. A trace can miss hooks and side effects."""
        form = CohortForm(self.model, self.records.x.shape[1:])
        try:
            results = train_cohort(form, self.records, trial)
        except (RuntimeError, TypeError, KeyError) as error:
            raise Unbatchable(f"its cohort form fails ({error})") from error
        for lesson, alone, together in zip(trial, expected, results, strict=True):
            for name, start in lesson.task.state.items():
                wanted = alone[name].astype(np.float64)
                error_allowed = 0.02 * np.linalg.norm(wanted - start) + 1e-6 * np.linalg.norm(wanted) + 1e-8
                if not np.linalg.norm(wanted - together[name]) <= error_allowed:
                    raise Unbatchable(f"its cohort form learns a different {name}")
        return form
