"""Jobs in virtual time. Training gives a promise, which is kept only when another job needs the values."""

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

from broker.contract import Seconds
from broker.parcel import Parcel
from cloud.jobs import Conclude, Judge
from learning.privacy.release import Release
from rsu_edge.jobs import Blend, Combine, Inspect
from rsu_edge.lessons import Learn, Predict
from scenarios.cast import Cast
from scenarios.journal import Journal
from scenarios.shelf import Shelf
from vehicle_obu.jobs import Train

OnParcels: TypeAlias = Inspect | Blend | Combine | Judge | Conclude
Job: TypeAlias = Train | Release | Learn | Predict | OnParcels

# An RSU or the cloud takes a millisecond for a job, and reads a gigabyte a second.
OVERHEAD: Seconds = 0.001
BYTES_PER_SECOND = 1e9
WAVE_BYTES, LEAST_WAVE = 2**28, 32


def duration(cast: Cast, job: Job) -> Seconds:
    match job:
        case Train(vehicle, plan):
            return cast.training_seconds(vehicle, cast.learner.samples(vehicle), plan.epochs, plan.batch_size)
        case Learn(rsu, plan, until=until):
            return OVERHEAD + cast.training_seconds(
                rsu, cast.learner.samples(rsu, until), plan.epochs, plan.batch_size
            )
        case Release() | Predict():
            return OVERHEAD
    return OVERHEAD + sum(parcel.size for parcel in job.parcels.values()) / BYTES_PER_SECOND


def finish(cast: Cast, job: Job, running: Iterable[Job], journal: Journal) -> Any:
    """The job's result. If it needs updates, those that any `running` job needs are trained with them.

    RSUs inspect their updates when the round closes, so a round's updates train together, and an update
    that reaches no RSU is never trained.
    """
    if isinstance(job, Train):
        return Parcel(cast.update_bytes, promise=job)
    if isinstance(job, OnParcels) and any(parcel.promise for parcel in job.parcels.values()):
        needed = (
            parcel for other in running if isinstance(other, OnParcels) for parcel in other.parcels.values()
        )
        _train(cast, list(dict.fromkeys(parcel for parcel in needed if parcel.promise)), journal)
    return job.run(cast.learner)


def _train(cast: Cast, promised: list[Parcel], journal: Journal) -> None:
    """In waves of a fixed size. All but the last wait on the disk until their RSUs combine them."""
    learner = cast.learner
    waves = math.ceil(len(promised) / max(WAVE_BYTES // cast.partial_bytes, LEAST_WAVE))
    size, shelf = math.ceil(len(promised) / waves), Shelf() if waves > 1 else None
    for start in range(0, len(promised), size):
        wave = promised[start : start + size]
        tasks = [(parcel.promise.task(learner), parcel.promise.tranches) for parcel in wave]
        for parcel, update in zip(wave, learner.local_steps(tasks), strict=True):
            if shelf and start + size < len(promised):
                parcel.contents, parcel.promise = shelf.put(update), None
            else:
                parcel.fill(update)
        journal.trained += len(tasks)
        journal.cohorts += len(learner.trainer.cohorts([task for task, _ in tasks]))
