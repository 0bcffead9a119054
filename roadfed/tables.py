"""A run's tables."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import pandas as pd

from broker.records import Scores, UpdateSeen
from broker.topics import name_of, role_of
from learning.arrays import Array
from learning.learner import Learner
from scenarios.journal import Journal, Round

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


def updates(fates: list[UpdateSeen]) -> pd.DataFrame:
    rows = [
        (
            s.round,
            name_of(s.vehicle),
            name_of(s.rsu),
            s.weight,
            s.fate,
            s.detail,
            s.trust,
            s.staleness,
            s.edge_round,
        )
        for s in fates
    ]
    return pd.DataFrame(rows, columns=UPDATE_COLUMNS).astype({"trust": float})


def transfers(journal: Journal) -> pd.DataFrame:
    rows = []
    for receiver, end, t in journal.transfers:
        roles = role_of(t.sender), role_of(receiver)
        link = "road" if "vehicle" in roles else "backhaul"
        direction = "up" if roles[0] == "vehicle" or roles[1] == "cloud" else "down"
        who = name_of(t.sender), name_of(receiver)
        rows.append(
            (
                journal.round_of(t.round),
                *who,
                link,
                direction,
                t.bytes,
                t.offset,
                t.size,
                t.start,
                end,
                t.outcome,
            )
        )
    return pd.DataFrame(rows, columns=TRANSFER_COLUMNS)


def jobs(journal: Journal) -> pd.DataFrame:
    rows = [
        (journal.round_at(end), name_of(node), w.job, w.seconds, w.cpu_seconds)
        for node, end, w in journal.jobs
    ]
    return pd.DataFrame(rows, columns=["round", "node", "job", "seconds", "cpu_seconds"])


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
