"""RLaFL's timing table, with this machine in place of its twenty boards."""

import shutil

import pandas as pd

from broker.errors import BrokerError
from broker.mosquitto import find_program
from learning.cores import core_count
from learning.errors import InputError
from roadfed.field import timing
from roadfed.folder import RunFolder
from roadfed.papers import published
from roadfed.papers.comparison import Row, Section, Spread, Table
from roadfed.papers.page import axis
from roadfed.papers.plots import lines
from roadfed.papers.study import Grid, Study
from roadfed.running import Where

HEADING = "Timing"
# Both settings reach the fleets that have a published time: 70, 200 and 280 clients.
FLEETS = timing.BOARDS, (1, 10, 14)
QUICK_FLEETS = (5, 20), (10, 14)
QUICK = {"training.rounds": 2, "data.samples_per_vehicle": 20}


def grid(quick: bool) -> Grid:
    return Grid("testbed", QUICK if quick else {}, {})


def section(study: Study) -> Section:
    folder, scenario = study.folder / "timing", study.scenario("timing")
    try:
        if not folder.exists():
            find_program("mosquitto")
            _measure(study)
    except BrokerError:
        return study.left_out(
            HEADING, "It needs Mosquitto, which is not installed. Install it and run this again."
        )
    except InputError as error:
        return study.left_out(HEADING, str(error), failed=True)
    measured = pd.read_csv(folder / "measurements.csv")
    by_fleet, by_size = measured[measured["bytes"].isna()], measured.dropna(subset="bytes")
    keys = ["measure", "boards", "clients_per_board", "clients", "repeat"]
    times = by_fleet.groupby(keys)["seconds"].mean().reset_index()
    times["each"] = times["clients_per_board"].map("{} a board".format)
    plots = {
        f"{measure}-time": lines(
            times[times["measure"] == measure],
            "each",
            x,
            "seconds",
            (axis(x.capitalize()), axis(title, rangemode="tozero")),
        )
        for measure, x, title in (
            ("round", "boards", "A round (s)"),
            ("aggregation", "clients", "Aggregation (s)"),
        )
    }
    missing = measured["updates_missing"].max()
    note = (
        f"Other hardware: the paper timed {published.BOARDS} Jetson Nanos, as means of 10 runs. Here a board "
        f"is an emulated RSU, and all share one machine's {core_count()} cores and a broker on loopback, so "
        f"the times cannot be compared. Ours: {study.model('timing')} and "
        f"{scenario.data.samples_per_vehicle} records a client. The paper's model and records are unknown to "
        "us, as are most cells of its table."
    ) + f" A run lacked up to {missing} updates." * bool(missing)
    tables = [_claims(times, by_size), _fleets(times, scenario.training.rounds)]
    return Section(HEADING, note, tables, plots)


def _measure(study: Study) -> None:
    """Under another name until it is whole, since a study cannot be taken up in the middle."""
    draft, repeats = study.folder / "timing.part", len(study.seeds)
    shutil.rmtree(draft, ignore_errors=True)
    trials = timing.plan(
        study.scenario("timing"), Where(live=True), *(QUICK_FLEETS if study.quick else FLEETS)
    )
    with study.progress("timing: run", repeats * len(trials)) as advance:
        timing.study(trials, repeats, RunFolder(draft), advance)
    draft.rename(study.folder / "timing")


def _claims(times: pd.DataFrame, transfers: pd.DataFrame) -> Table:
    def seconds(measure: str, clients: int) -> list[Spread | None]:
        return [
            Spread.of(times.loc[(times["measure"] == measure) & (times["clients"] == clients), "seconds"])
        ]

    def on_all_boards(clients: int, theirs: str) -> Row:
        return Row(
            f"a round, {clients} clients on {published.BOARDS} boards", seconds("round", clients), theirs
        )

    rows = [
        on_all_boards(published.CLIENTS, published.ROUND_SECONDS),
        on_all_boards(published.BOARDS * published.CROWDED, published.CROWDED_ROUND),
        *(
            Row(f"aggregation, {clients} clients", seconds("aggregation", clients), theirs)
            for clients, theirs in published.AGGREGATION_SECONDS.items()
        ),
    ]
    for measure, own in transfers.groupby("measure"):
        smallest = own[own["bytes"] < 1.5 * own["bytes"].min()]
        ours = Spread.of(smallest.groupby("repeat")["seconds"].mean())
        rows.append(Row(f"{measure}, {own['bytes'].min() / 1e6:.2f} MB", [ours], published.TRANSFER_SECONDS))
    return Table("Seconds", ["This machine"], rows, ".3g")


def _fleets(times: pd.DataFrame, rounds: int) -> Table:
    columns = {"connect": "Connect", "round": "A round", "all rounds": f"{rounds} rounds"}
    rows = [
        Row(
            f"{boards} x {each}",
            [Spread.of(own.loc[own["measure"] == measure, "seconds"]) for measure in columns],
        )
        for (boards, each), own in times.groupby(["boards", "clients_per_board"])
    ]
    return Table("Seconds, by boards x clients a board", list(columns.values()), rows, ".3g")
