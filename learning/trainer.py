"""A model and its data: local training by the fastest path that is right, and evaluation."""

import contextlib
import itertools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from torch import nn

from learning import evaluation, lone
from learning.anatomy import examine, weights_of
from learning.arrays import Array, Arrays
from learning.cohort import train_cohort
from learning.cores import side_by_side
from learning.devices import GPU_BYTES, LARGEST_GPU_COHORT
from learning.features import encoded, split
from learning.records import Records, joined
from learning.score import Score
from learning.serial import train_serial, train_with
from learning.step import LocalStep
from learning.streams import stream, torch_seed, torch_seeded, torch_state
from learning.task import Gate, Lesson, Task
from learning.tracing import CohortForm, Unbatchable

# Fixed, not read from the machine, so that the machine does not decide who trains with whom.
COHORT_BYTES = 10 * 2**20
LARGEST_COHORT = 10
ENOUGH_COHORTS = 8
"""Small models train faster in cohorts of twice the size, used if that leaves so many for the cores."""


class Trainer:
    def __init__(
        self,
        model: nn.Module,
        records: Records,
        shards: Mapping[str, Array],
        seed: int,
        why_serial: str | None,
        step: LocalStep | None = None,
        device: str = "cpu",
    ) -> None:
        self.model, self.records, self.shards, self.seed = model, records, shards, seed
        self.step = step
        self.front, self.body = split(model)
        """The model's fixed features, if it has any, and the part that trains."""
        self._examples = self.encoded(records.subset(np.arange(7) % len(records)))
        self.body_shape = self._examples.x.shape[1:]
        self.anatomy = examine(self.body, self.body_shape)
        self.moments: Mapping[str, Array] = {}
        """When each record of a shard arrives, above 0 and up to 1. By default, evenly in its order."""
        self.device = device
        """Where it trains and evaluates. Private steps stay on the CPU, with their noise."""
        self.draws = ""
        """Set, it gives other batches and other noise from the same seed."""
        self.private_steps: Callable[[Task, Gate | None], Arrays] | None = None
        """Where a privacy mechanism sets it, it takes the place of SGD."""
        self.why_serial = why_serial
        """Why vehicles train one at a time: the caller's reason, or else the model's."""
        self._form: CohortForm | None = None
        trial = self._trial()
        self._takes_turns = False
        """Whether training draws from PyTorch's global generator, which one thread can have at a time."""
        with torch_seeded(0):
            before = torch_state()
            expected = [self._train_alone(self._examples, lesson) for lesson in trial]
            self._takes_turns = torch_state() != before
        if why_serial is None:
            try:
                self._form = self._proven_form(trial, expected)
            except Unbatchable as reason:
                self.why_serial = f"the model cannot be batched: {reason}"

    @property
    def engine(self) -> str:
        return "cohort" if self._form else "serial"

    def encoded(self, records: Records) -> Records:
        return encoded(self.front, records)

    def arrivals(self, holder: str) -> Array:
        count = len(self.shards[holder])
        return self.moments.get(holder, np.arange(1, count + 1) / max(count, 1))

    def rows(self, holder: str, after: float = 0.0, until: float = 1.0) -> Array:
        """Those of its shard that arrive between two moments."""
        shard = self.shards[holder]
        if (after, until) == (0, 1):
            return shard
        moments = self.arrivals(holder)
        return np.asarray(shard[(moments > after) & (moments <= until)])

    def freeze(self, biases: Sequence[str]) -> None:
        """For an algorithm's set-up: these biases are never trained."""
        for name in biases:
            self.model.get_parameter(name).requires_grad_(False)
            if self._form:
                self._form.trainable.remove(name)

    def train(
        self, tasks: Sequence[Task], gate: Gate | None = None, finish: Callable[[Arrays], Arrays] = dict
    ) -> list[Arrays]:
        """Each task's weights after SGD on its vehicle's shard, passed through `finish` while still warm."""

        def run(cohort: list[int]) -> list[Arrays]:
            own = [tasks[place] for place in cohort]
            if self.private_steps:
                return [finish(self.private_steps(task, gate)) for task in own]
            records, shards = self._material(own)
            lessons = [self.lesson(task, shard) for task, shard in zip(own, shards, strict=True)]
            if not self._form:
                return [finish(self._train_alone(records, lesson, gate)) for lesson in lessons]
            if len(tasks) == 1 and not gate and self.device == "cpu":
                batch = min(own[0].batch_size, len(shards[0]))
                if lone.suits(self._form, batch * self.anatomy.flops):
                    return [finish(lone.train_lone(self._form, records, lessons[0]))]
            order = sorted(range(len(own)), key=lambda place: -len(shards[place]))
            trained = train_cohort(
                self._form, records, [lessons[place] for place in order], gate, self.device
            )
            return [finish(trained[order.index(place)]) for place in range(len(own))]

        cohorts = self.cohorts(tasks)
        results = itertools.chain(*side_by_side(run, cohorts))
        trained = dict(zip(itertools.chain(*cohorts), results, strict=True))
        return [trained[place] for place in range(len(tasks))]

    def train_on(self, public: Records, task: Task) -> Arrays:
        """Plain SGD on records that are no holder's."""
        return self._train_alone(self.encoded(public), self.lesson(task, np.arange(len(public))))

    def cohorts(self, tasks: Sequence[Task]) -> list[list[int]]:
        """Who trains with whom, as places in `tasks`. Neither their order nor the machine changes it."""

        def settings(place: int) -> tuple[float, ...]:
            task = tasks[place]
            return (
                task.learning_rate,
                task.momentum,
                task.weight_decay,
                task.cosine,
                task.batch_size,
                task.epochs,
            )

        def size(place: int) -> int:
            return len(self.shards[tasks[place].vehicle])

        order = sorted(
            range(len(tasks)), key=lambda p: (settings(p), -size(p), tasks[p].vehicle, tasks[p].round)
        )
        if not self._form or self.private_steps:
            return [[place] for place in order]
        room, largest = (
            (COHORT_BYTES, LARGEST_COHORT) if self.device == "cpu" else (GPU_BYTES, LARGEST_GPU_COHORT)
        )
        cohorts = []
        for _, group in itertools.groupby(order, settings):
            alike = list(group)
            batch = min(tasks[alike[0]].batch_size, size(alike[0]))
            footprint = 4 * (self.anatomy.parameters + batch * self.anatomy.activations)
            most = min(max(room // footprint, 1), largest)
            if most == largest and len(alike) >= 2 * largest * ENOUGH_COHORTS:
                most *= 2
            # An even number of cohorts keeps two cores busy to the end.
            count = min(2 * math.ceil(len(alike) / most / 2), len(alike))
            cohorts += [part.tolist() for part in np.array_split(alike, count)]
        return cohorts

    def evaluate(self, weights: Arrays, records: Records) -> Score:
        return Score(records, self.outputs(weights, self.encoded(records)))

    def outputs(self, weights: Arrays, inputs: Records) -> Array:
        """For records that have passed any fixed features."""
        return evaluation.outputs(self.body, self.anatomy, weights, inputs, self.device)

    def _material(self, tasks: Sequence[Task]) -> tuple[Records, list[Array]]:
        """What a cohort learns from, and each task's rows of it."""
        if not any(task.noised for task in tasks):
            return self.encoded(self.records), [self.rows(task.vehicle, 0, task.until) for task in tasks]
        parts = [task.noised() for task in tasks if task.noised]
        ends = np.cumsum([len(part) for part in parts])
        return joined(parts), np.split(np.arange(ends[-1]), ends[:-1])

    def lesson(self, task: Task, shard: Array) -> Lesson:
        lesson: list[str | int] = [task.number] * bool(task.number)
        lesson += ["edge", task.edge_round] if task.edge_round else []
        rng = stream(self.seed, f"{self.draws}batches", task.vehicle, task.round, *lesson)
        end = len(shard)
        if not self.anatomy.takes_one_record and end % task.batch_size == 1:
            end -= 1
        orders = (rng.permutation(shard) for _ in range(task.epochs))
        epochs = [
            [rows[at : at + task.batch_size] for at in range(0, end, task.batch_size)] for rows in orders
        ]
        return Lesson(task, epochs, torch_seed(rng))

    def _train_alone(self, records: Records, lesson: Lesson, gate: Gate | None = None) -> Arrays:
        with torch_seeded(lesson.seed) if self._takes_turns else contextlib.nullcontext():
            if self.step:
                return train_with(self.step, self.body, self.anatomy, records, lesson, self.device)
            return train_serial(self.body, self.anatomy, records, lesson, gate, self.device)

    def _trial(self) -> list[Lesson]:
        """Two short, unequal lessons, which bring out a model's faults before a run starts."""
        task = Task("trial", 0, weights_of(self.model), 1, 3, learning_rate=0.01, momentum=0.0)
        rows = np.arange(len(self._examples))
        return [Lesson(task, [[rows[:3], rows[3:5]]], seed=1), Lesson(task, [[rows[5:]]], seed=2)]

    def _proven_form(self, trial: list[Lesson], expected: list[Arrays]) -> CohortForm:
        """The cohort form, if it learns what the model does. A trace can miss hooks and side effects."""
        form = CohortForm(self.body, self.body_shape)
        try:
            results = train_cohort(form, self._examples, trial, device=self.device)
        except (RuntimeError, TypeError, KeyError) as error:
            raise Unbatchable(f"its cohort form fails ({error})") from error
        for lesson, alone, together in zip(trial, expected, results, strict=True):
            for name, start in lesson.task.state.items():
                wanted = alone[name].astype(np.float64)
                error_allowed = 0.02 * np.linalg.norm(wanted - start) + 1e-6 * np.linalg.norm(wanted) + 1e-8
                if not np.linalg.norm(wanted - together[name]) <= error_allowed:
                    raise Unbatchable(f"its cohort form learns a different {name}")
        return form
