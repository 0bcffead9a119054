"""Dealing the training records to the cloud and the vehicles. A shard is an array of row numbers."""

from collections.abc import Iterable

import numpy as np

from learning.arrays import Array
from learning.errors import InputError
from learning.records import DataSet
from learning.settings import DataSettings
from learning.streams import stream

MAX_DEALT = 200_000_000


def partition_of(data: DataSet, settings: DataSettings) -> str:
    return settings.partition or ("column" if data.groups else "iid")


def deal(
    data: DataSet, vehicles: int, settings: DataSettings, seed: int, routes: Array | None = None
) -> tuple[Array, list[Array]]:
    """The cloud's validation rows, and a shard of the other rows for each vehicle. No shard is empty.

    `routes` is for `location`: some positions of each vehicle, as `[vehicle, moment, axis]`.
    """
    labels, partition = data.train.y, partition_of(data, settings)
    order = stream(seed, "validation").permutation(len(labels)).astype(np.int32)
    held_back = settings.held_back(len(labels))
    validation = order[:held_back] if data.validation is None else data.validation
    if not len(rows := order[~np.isin(order, validation)]):
        raise InputError(
            f"data.validation = {held_back} leaves none of the {len(labels)} records to train on."
        )
    if partition == "column":
        return validation, _by_group(data, rows, vehicles, settings)
    if partition != "iid" and not data.train.has_classes:
        raise InputError(f'data.partition = "{partition}" deals by class, and a regression has none.')
    each = settings.samples_per_vehicle
    if each is not None and each > len(rows):
        raise InputError(
            f"data.samples_per_vehicle = {each}, but there are only {len(rows)} training records."
        )
    total = max(len(rows), vehicles) if each is None else each * vehicles
    if total > MAX_DEALT:
        raise InputError(f"The fleet would hold {total} records; the limit is {MAX_DEALT}. Lower the count.")

    rng = stream(seed, "partition")
    if partition == "iid":
        return validation, np.array_split(np.resize(rows, total), vehicles)
    if partition == "shards":
        runs = min(settings.shards_per_vehicle, total // vehicles)
        return validation, _label_runs(rows, labels, total, vehicles, runs, rng)
    classes = [rows[labels[rows] == label] for label in np.unique(labels[rows])]
    sizes = np.array([len(rows) for rows in classes])
    prior = settings.alpha * len(classes) * sizes / sizes.sum()
    if partition == "location":
        assert routes is not None
        squares = np.floor(routes / settings.zone).astype(int).reshape(-1, 2)
        zones, passed = np.unique(squares, axis=0, return_inverse=True)
        own = np.array(
            [_dirichlet(prior, len(prior), stream(seed, "zone", *zone)) for zone in zones.tolist()]
        )
        mixes = (own[route].mean(axis=0) for route in passed.reshape(vehicles, -1))
        return validation, _mix_classes(classes, mixes, total // vehicles, rng)
    if each is None and len(rows) >= vehicles:
        return validation, _split_classes(classes, vehicles, settings.alpha, rng)
    mixes = (_dirichlet(prior, len(prior), rng) for _ in range(vehicles))
    return validation, _mix_classes(classes, mixes, total // vehicles, rng)


def _by_group(data: DataSet, rows: Array, holders: int, settings: DataSettings) -> list[Array]:
    """Groups go to the holders in turn."""
    if not data.groups:
        raise InputError('data.partition = "column" needs a table, and its column in data.group.')
    if holders > len(data.groups.names):
        raise InputError(
            f"data.group has {len(data.groups.names)} values for {holders} holders. Lower fleet.vehicles "
            '(or with edge.mode = "train", rsus.count), or set data.partition = "iid".'
        )
    owners = data.groups.train[rows] % holders
    ends = np.bincount(owners, minlength=holders).cumsum()
    shards = np.split(rows[np.argsort(owners, kind="stable")], ends[:-1])
    return [shard[: settings.samples_per_vehicle] for shard in shards]


def _label_runs(
    rows: Array, labels: Array, total: int, vehicles: int, runs: int, rng: np.random.Generator
) -> list[Array]:
    """The pathological split of McMahan et al. (2017): sort by label, cut into runs, deal a few to each."""
    # Runs are cut from whole passes over the data, so that no run repeats a record.
    passes = [rows[: min(len(rows), total - start)] for start in range(0, total, len(rows))]
    ordered = np.concatenate([part[np.argsort(labels[part], kind="stable")] for part in passes])
    # Each vehicle gets one run of every column, and the columns' lengths add up to its share.
    shares = np.diff(np.arange(vehicles + 1) * total // vehicles)
    lengths = ((shares[:, None] + np.arange(runs)) // runs).ravel()
    order = rng.permutation(len(lengths))
    cut = dict(zip(order.tolist(), np.split(ordered, np.cumsum(lengths[order])[:-1]), strict=True))
    return [np.concatenate([cut[v * runs + run] for run in range(runs)]) for v in range(vehicles)]


def _split_classes(
    classes: list[Array], vehicles: int, alpha: float, rng: np.random.Generator
) -> list[Array]:
    """Split each class over the fleet in Dirichlet shares, which gives shards of unequal size."""
    counts = [rng.multinomial(len(rows), _dirichlet(alpha, vehicles, rng)) for rows in classes]
    owners = np.concatenate([np.repeat(np.arange(vehicles), count) for count in counts])
    held = np.sum(counts, axis=0)
    # A vehicle left with nothing takes a record that is not its owner's only one.
    spare = np.setdiff1d(np.arange(len(owners)), np.unique(owners, return_index=True)[1])
    owners[rng.choice(spare, np.count_nonzero(held == 0), replace=False)] = np.flatnonzero(held == 0)
    ordered = np.concatenate(classes)[np.argsort(owners, kind="stable")]
    return np.split(ordered, np.cumsum(np.bincount(owners))[:-1])


def _mix_classes(
    classes: list[Array], mixes: Iterable[Array], each: int, rng: np.random.Generator
) -> list[Array]:
    """Give each vehicle `each` records in its own mix of classes."""
    sizes = np.array([len(rows) for rows in classes])
    pool, starts, taken = np.concatenate(classes), np.cumsum(sizes) - sizes, np.zeros_like(sizes)
    shards = []
    for mix in mixes:
        counts = rng.multinomial(each, mix)
        label = np.repeat(np.arange(len(classes)), counts)
        nth = np.arange(each) - (np.cumsum(counts) - counts)[label]
        shards.append(pool[starts[label] + (taken[label] + nth) % sizes[label]])
        taken += counts
    return shards


def _dirichlet(alpha: float | Array, size: int, rng: np.random.Generator) -> Array:
    shares = rng.dirichlet(np.broadcast_to(alpha, size))
    return np.asarray(shares / shares.sum())
