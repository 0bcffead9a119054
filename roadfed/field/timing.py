"""`roadfed timing`: RLaFL's study of connect, round, aggregation and transfer times.

Every figure is a difference of two readings of one machine's monotonic clock, so no two clocks need agree.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from learning.data import data_for
from learning.errors import InputError
from learning.settings import AttackSettings, DataSettings, DefenceSettings, ModelSettings
from roadfed.field.testbed import Testbed
from roadfed.field.timing_figures import render_timing
from roadfed.folder import RunFolder, csv_of
from roadfed.result import Result
from roadfed.running import Where, attempt
from scenarios.schema import Scenario
from scenarios.settings import MobilitySettings, OutageSettings

BOARDS, CLIENTS = (1, 5, 10, 20), (1, 7, 14)
SIZES = (("lenet5", "none"), ("mlp", "none"), ("conv2", "8-bit"), ("conv2", "none"))
"""Models of 0.25, 0.8, 1.6 and 6.5 MB."""
AGGREGATING = ("inspect", "blend", "combine", "judge", "conclude")
KEYS = ["measure", "boards", "clients_per_board", "clients", "bytes"]


@dataclass(frozen=True)
class Trial:
    scenario: Scenario
    where: Where
    boards: int
    clients: int
    """On each board."""
    is_of_transfers: bool = False


def plan(
    scenario: Scenario, where: Where, boards: Sequence[int] | None, clients: Sequence[int] | None
) -> list[Trial]:
    """A board is an emulated RSU with its vehicles or, on a testbed, a machine that has vehicles."""
    if min((*(boards or ()), *(clients or ())), default=1) < 1:
        raise InputError("--boards and --clients count from 1.")
    if scenario.edge.mode == "train" or scenario.training.algorithm == "none":
        raise InputError("The study times vehicles' rounds, and in this scenario vehicles do not train.")
    fleets = (
        [own.vehicles for own in Testbed(where.testbed).machines.values() if own.vehicles]
        if where.testbed
        else []
    )
    if where.testbed:
        if not fleets or max(boards or [0]) > len(fleets):
            raise InputError(f"{where.testbed} has {len(fleets)} machines with vehicles, which is too few.")
        boards = boards or _up_to(BOARDS, len(fleets))
        fewest = min(map(len, fleets[: max(boards)]))
        if max(clients or [0]) > fewest:
            raise InputError(
                f"One of the boards has only {fewest} vehicles. Lower --clients, or add vehicles."
            )
        clients = clients or _up_to(CLIENTS, fewest)
    boards, clients = sorted(set(boards or BOARDS)), sorted(set(clients or CLIENTS))
    base = _steady(scenario, max(boards) * max(clients))

    def trial(scenario: Scenario, count: int, each: int) -> Trial:
        if where.testbed:
            return Trial(
                scenario,
                replace(where, own_data=False, only=[v for own in fleets[:count] for v in own[:each]]),
                count,
                each,
            )
        sites = {"count": count, "positions": None, "columns": None, "units": None}
        return Trial(scenario.changed(fleet={"vehicles": count * each}, rsus=sites), where, count, each)

    trials = [trial(base, count, each) for count, each in itertools.product(boards, clients)]
    for model, compression in SIZES:
        plain = {"data": DataSettings(samples_per_vehicle=8), "model": ModelSettings(name=model)}
        sized = base.model_copy(update=plain | {"attack": AttackSettings(), "defence": DefenceSettings()})
        one = trial(
            sized.changed(training={"algorithm": "fedavg", "compression": compression, "edge_rounds": 1}),
            1,
            1,
        )
        trials.append(replace(one, is_of_transfers=True))
    return trials


def _up_to(usual: Sequence[int], most: int) -> list[int]:
    return [*(count for count in usual if count < most), most]


def _steady(scenario: Scenario, largest: int) -> Scenario:
    """Parked clients that all take part in every round, each with the same work whatever their number."""
    each = scenario.data.samples_per_vehicle
    if not each:
        records = len(data_for(scenario.data, scenario.seed, scenario.privacy.mechanism != "none").train)
        each = max((records - scenario.data.held_back(records)) // largest, 1)
    unset = dict.fromkeys(("vehicles_per_round", "buffer", "target_accuracy", "target_mae"))
    return scenario.model_copy(
        update={"mobility": MobilitySettings(kind="parked"), "outages": OutageSettings()}
    ).changed(
        data={"samples_per_vehicle": each}, training=unset | {"aggregation": "sync", "evaluate_every": 10**9}
    )


def study(
    trials: Sequence[Trial], repeats: int, folder: RunFolder, on_run: Callable[[str], None]
) -> pd.DataFrame:
    """The percentiles. Repeats are interleaved, and the folder is complete after every run."""
    rows: list[dict[str, Any]] = []
    for repeat, trial in itertools.product(range(1, repeats + 1), trials):
        result, error = attempt(trial.scenario, None, trial.where, None)
        if error:
            raise error
        if result.summary["machines_missing"] or result.summary["ending"] != "rounds" or result.failed:
            why = result.summary["machines_missing"] or result.summary["message"]
            raise InputError(f"The run of {trial.boards} x {trial.clients} clients cannot be timed: {why}")
        if not rows:
            folder.claim(trial.scenario)
        clients = trial.boards * trial.clients
        lost = (
            clients * len(result.rounds) * trial.scenario.training.edge_rounds
            - result.summary["updates_accepted"]
        )
        case = {
            "boards": trial.boards,
            "clients_per_board": trial.clients,
            "clients": clients,
            "repeat": repeat,
        }
        rows += [
            {"measure": measure, **case, "bytes": size, "seconds": seconds, "updates_missing": lost}
            for measure, size, seconds in (_transfers if trial.is_of_transfers else _rounds)(result)
        ]
        measured = pd.DataFrame(rows).astype({"bytes": "Int64"})
        table = percentiles(measured)
        folder.write("measurements.csv", csv_of(measured))
        folder.write("timing.csv", csv_of(table))
        folder.write(
            "report.html", render_timing(table, trials[0].scenario, bool(trial.where.testbed)).encode()
        )
        on_run(
            trial.scenario.model.name
            if trial.is_of_transfers
            else f"{trial.boards} x {trial.clients} clients"
        )
    return table


def _rounds(result: Result) -> Iterator[tuple[str, int | None, float]]:
    """Scoring the model is no part of a round."""
    jobs, connected = result.jobs, result.summary["connect_seconds"]
    ends = result.rounds.set_index("round")["simulated_seconds"]
    scoring = jobs[jobs["job"] == "evaluate"]["seconds"].to_numpy()
    lengths = ends.diff().fillna(ends.iloc[0] - connected) - scoring
    yield "connect", None, connected
    yield from (("round", None, seconds) for seconds in lengths)
    yield "all rounds", None, lengths.sum()
    aggregating = jobs[jobs["job"].isin(AGGREGATING)]
    # Each node does each of these once in a round, so their order gives the round on any clock.
    rounds = (
        aggregating.groupby(["node", "job"]).cumcount()
        if "blend" not in set(jobs["job"])
        else aggregating["round"]
    )
    yield from (("aggregation", None, seconds) for seconds in aggregating["seconds"].groupby(rounds).sum())


def _transfers(result: Result) -> Iterator[tuple[str, int | None, float]]:
    road = result.transfers.query("link == 'road' and outcome == 'complete'")
    for direction, size, seconds in zip(
        road["direction"], road["size"], road["end"] - road["start"], strict=True
    ):
        yield f"{direction}load", size, seconds


def percentiles(measured: pd.DataFrame) -> pd.DataFrame:
    groups = measured.groupby(KEYS, dropna=False, sort=False)
    table = groups["seconds"].describe(percentiles=[0.05, 0.5, 0.95, 0.99]).astype({"count": int})
    table = table.rename(columns={"5%": "p5", "50%": "median", "95%": "p95", "99%": "p99"})
    table = table.assign(updates_missing=groups["updates_missing"].max()).reset_index()
    order = {measure: place for place, measure in enumerate(measured["measure"].unique())}
    return table.sort_values("measure", key=lambda names: names.map(order), kind="stable", ignore_index=True)


def describe(table: pd.DataFrame, rounds: int, folder: Path) -> str:
    by_fleet, by_size = table[table["bytes"].isna()], table.dropna(subset="bytes")
    fleets = by_fleet.pivot_table("median", ["boards", "clients_per_board"], "measure", sort=False)
    sizes = by_size.assign(MB=(by_size["bytes"] / 1e6).round(2)).pivot_table("median", "MB", "measure")
    missing = by_fleet["updates_missing"].max()
    return "\n\n".join(
        [
            "Medians, in seconds:",
            *(
                part.reset_index().to_string(index=False, float_format="{:.4g}".format)
                for part in (fleets.rename(columns={"all rounds": f"{rounds} rounds"}), sizes)
            ),
            (f"A run lacked up to {missing} updates." if missing else "No update was lost.")
            + f" Percentiles and plots are in {folder}.",
        ]
    )
