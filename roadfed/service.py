"""The tables of forecasts and of the edge service: errors by group, and the vehicles' predictions."""

from typing import Any

import numpy as np
import pandas as pd

from broker.parcel import unpack_arrays
from broker.topics import name_of
from learning.arrays import Array
from learning.cores import side_by_side
from learning.partition import partition_of
from learning.score import Score, errors
from learning.task import Task
from scenarios.cast import Cast
from scenarios.journal import Journal

PREDICTION_COLUMNS = ["vehicle", "rsu", "round", "record", "asked", "seconds", "error"]


def predictions(cast: Cast, journal: Journal) -> pd.DataFrame:
    rows, test = [], cast.learner.data.test
    for vehicle, now, seen in journal.answers:
        record = test.subset(slice(seen.question, seen.question + 1))
        error = errors(unpack_arrays(seen.outputs)["outputs"], record)[0]
        rows.append(
            (
                name_of(vehicle),
                name_of(seen.rsu),
                seen.round,
                seen.question,
                seen.asked,
                now - seen.asked,
                error,
            )
        )
    return pd.DataFrame(rows, columns=PREDICTION_COLUMNS)


def comparison(
    cast: Cast, journal: Journal, score: Score | None
) -> tuple[pd.DataFrame, dict[str, Any] | None]:
    """The model's error beside its rivals', by group and in all, on the test records that all can answer."""
    data = cast.learner.data
    rivals = dict(data.baselines)
    if score and cast.serves and not cast.learner.privacy:
        rivals["alone"] = _alone(cast, journal)
    if not score or not (rivals or data.groups):
        return pd.DataFrame(columns=["group", "records", "model"]), None
    each = pd.DataFrame({"model": score.errors, **rivals})
    each = each[each.drop(columns="model").notna().all(axis=1)]
    names = (
        np.array(data.groups.names)[data.groups.test[each.index]]
        if data.groups
        else np.full(len(each), "all")
    )
    by_group = each.groupby(names, sort=False)
    table = by_group.mean().rename_axis("group").reset_index()
    table.insert(1, "records", by_group.size().to_numpy())
    overall = {str(name): float(mean) if np.isfinite(mean) else None for name, mean in each.mean().items()}
    return table, {"records": len(each), **overall}


def _alone(cast: Cast, journal: Journal) -> Array:
    """Each test record's error if its RSU had taken the same lessons and never met the others."""
    learner, data, rsus = cast.learner, cast.learner.data, cast.holders

    def errors_of(rsu: str) -> Array:
        state = learner.initial_state
        for node, _, lesson in journal.lessons:
            if node == rsu and journal.round_of(lesson.plan.round) <= len(journal.rounds):
                task = Task(
                    name_of(rsu), state=state, number=lesson.number, until=lesson.until, **vars(lesson.plan)
                )
                [state] = learner.algorithm.local_steps([task])
        return learner.trainer.evaluate(state, data.test).errors

    each = np.array(side_by_side(errors_of, rsus))
    if data.groups and partition_of(data, cast.scenario.data) == "column":
        return np.asarray(each[data.groups.test % len(rsus), np.arange(len(data.test))])
    return np.asarray(each.mean(axis=0))
