"""Jobs in virtual time. Training gives a promise, which is kept only when another job needs the values."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from broker.contract import Seconds
from broker.parcel import Parcel
from cloud.jobs import Conclude, Judge
from rsu_edge.jobs import Combine, Inspect
from scenarios.cast import Cast
from scenarios.journal import Journal
from vehicle_obu.jobs import Train

Job: TypeAlias = Train | Inspect | Combine | Judge | Conclude

# An RSU or the cloud takes a millisecond for a job, and reads a gigabyte a second.
OVERHEAD: Seconds = 0.001
BYTES_PER_SECOND = 1e9


def duration(cast: Cast, job: Job) -> Seconds:
    if isinstance(job, Train):
        samples = len(cast.learner.trainer.shards[job.vehicle])
        return cast.training_seconds(samples, job.plan.epochs, job.plan.batch_size)
    return OVERHEAD + sum(parcel.size for parcel in job.parcels.values()) / BYTES_PER_SECOND


def finish(cast: Cast, job: Job, running: Iterable[Job], journal: Journal) -> Any:
    """The job's result. If it needs updates, those that any `running` job needs are trained with them.

    RSUs inspect their updates when the round closes, so a round's updates train together, and an update
    that reaches no RSU is never trained.
    """
    if isinstance(job, Train):
        return Parcel(cast.update_bytes, promise=job)
    if any(parcel.promise for parcel in job.parcels.values()):
        needed = (
            parcel for other in running if not isinstance(other, Train) for parcel in other.parcels.values()
        )
        promised = list(dict.fromkeys(parcel for parcel in needed if parcel.promise))
        tasks = [parcel.promise.task() for parcel in promised]
        for parcel, update in zip(promised, cast.learner.adversary.local_steps(tasks), strict=True):
            parcel.fill(update)
        journal.trained += len(tasks)
        journal.cohorts += len(cast.learner.trainer.cohorts(tasks))
    return job.run(cast.learner)
