"""A run's tables."""

import dataclasses
import functools
import itertools
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from broker.records import Scores, TransferEnded, UpdateSeen
from broker.topics import name_of, role_of
from learning.arrays import Array
from learning.learner import Learner
from scenarios.journal import Journal, Round

PART = 2000
UPDATE_COLUMNS = ["round", "vehicle", "rsu", "weight", "fate", "detail", "trust", "staleness", "edge_round"]
TRANSFER_COLUMNS = [
    "round",
    "sender",
    "receiver",
    "link",
    "direction",
    "bytes",
    "offset",
    "size",
    "start",
    "end",
    "outcome",
]


def rounds(journal: Journal) -> pd.DataFrame:
    table = pd.DataFrame(map(vars, journal.rounds), columns=[f.name for f in dataclasses.fields(Round)])
    return table.astype(dict.fromkeys((*vars(Scores()), "level"), float))


def updates(fates: Iterable[UpdateSeen]) -> Iterator[pd.DataFrame]:
    name, text = functools.cache(name_of), sys.intern
    rows = (
        (
            s.round,
            name(s.vehicle),
            name(s.rsu),
            s.weight,
            text(s.fate),
            text(s.detail),
            s.trust,
            s.staleness,
            s.edge_round,
        )
        for s in fates
    )
    return (part.astype({"trust": float}) for part in _in_parts(rows, UPDATE_COLUMNS))


def transfers(journal: Journal) -> Iterator[pd.DataFrame]:
    name, round_of = functools.cache(name_of), functools.cache(journal.round_of)

    def row(receiver: str, end: float, t: TransferEnded) -> tuple[object, ...]:
        roles = role_of(t.sender), role_of(receiver)
        link = "road" if "vehicle" in roles else "backhaul"
        direction = "up" if roles[0] == "vehicle" or roles[1] == "cloud" else "down"
        who = name(t.sender), name(receiver), link, direction
        return round_of(t.round), *who, t.bytes, t.offset, t.size, t.start, end, sys.intern(t.outcome)

    return _in_parts(itertools.starmap(row, journal.transfers), TRANSFER_COLUMNS)


def _in_parts(rows: Iterator[tuple[object, ...]], columns: list[str]) -> Iterator[pd.DataFrame]:
    """At least one part. A long run's rows would take several times the memory of their table."""
    yield pd.DataFrame(list(itertools.islice(rows, PART)), columns=columns)
    while part := list(itertools.islice(rows, PART)):
        yield pd.DataFrame(part, columns=columns)


def whole(parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(parts, ignore_index=True)


def lost_by_fate(counts: Counter[str]) -> dict[str, Any]:
    """The summary's figures, from how many updates met each fate."""
    lost = Counter({fate: count for fate, count in counts.items() if fate != "accepted"})
    return {
        "updates_accepted": counts["accepted"],
        "updates_lost": lost.total(),
        "updates_lost_by_fate": dict(lost.most_common()),
    }


def refusals(journal: Journal) -> pd.DataFrame:
    rows = [
        (name_of(node), reason, t.count, t.first, t.last, t.sender, t.detail)
        for (node, reason), t in sorted(journal.refusals.items())
    ]
    return pd.DataFrame(rows, columns=["node", "reason", "count", "first", "last", "sender", "detail"])


def jobs(journal: Journal) -> pd.DataFrame:
    name = functools.cache(name_of)
    rows = (
        (journal.round_at(end), name(node), sys.intern(w.job), w.seconds, w.cpu_seconds)
        for node, end, w in journal.jobs
    )
    return whole(_in_parts(rows, ["round", "node", "job", "seconds", "cpu_seconds"]))


def confusion(actual: Array, predicted: Array) -> pd.DataFrame:
    """A row for each pair of classes that occurs."""
    pairs, counts = np.unique(np.stack([actual, predicted]), axis=1, return_counts=True)
    return pd.DataFrame({"actual": pairs[0], "predicted": pairs[1], "records": counts})


def classes(pairs: pd.DataFrame, count: int) -> pd.DataFrame:
    """From the confusion table. A ratio with nothing to divide by is left empty."""

    def total(rows: pd.DataFrame, by: str) -> "pd.Series[int]":
        return rows.groupby(by)["records"].sum().reindex(range(count), fill_value=0)

    actual, predicted = total(pairs, "actual"), total(pairs, "predicted")
    right = total(pairs[pairs["actual"] == pairs["predicted"]], "actual")
    scores = {
        "precision": right / predicted,
        "recall": right / actual,
        "f1": 2 * right / (actual + predicted),
    }
    return pd.DataFrame({"class": range(count), "records": actual, **scores}).reset_index(drop=True)


def vehicles(
    learner: Learner, profiles: Mapping[str, str], recall: Array, fates: pd.DataFrame
) -> pd.DataFrame:
    """A vehicle's accuracy is what the test recalls come to in its own mix of classes."""
    tested, rows = ~np.isnan(recall), []
    for name, shard in learner.shards.items():
        accuracy = np.nan
        # With privacy on, a holder's labels are not for the run folder.
        if learner.data.train.has_classes and not learner.privacy and name not in learner.elsewhere:
            labels = learner.data.train.y[shard]
            accuracy = recall[labels[tested[labels]]].mean() if tested[labels].any() else np.nan
        rows.append((name, name in learner.adversary.vehicles, learner.samples(name), accuracy))
    table = pd.DataFrame(rows, columns=["vehicle", "attacker", "samples", "accuracy"])
    accepted = fates.loc[fates["fate"] == "accepted", "vehicle"].value_counts()
    return table.assign(
        own_data=[name in learner.elsewhere for name in learner.shards],
        profile=[profiles[name] for name in learner.shards],
        updates_accepted=accepted.reindex(table["vehicle"], fill_value=0).to_numpy(),
        trust=fates.groupby("vehicle")["trust"].last().reindex(table["vehicle"]).to_numpy(),
    )
