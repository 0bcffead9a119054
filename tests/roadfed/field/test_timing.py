import pandas as pd
import pytest

from roadfed import InputError
from roadfed.field import timing
from roadfed.folder import RunFolder
from roadfed.running import Where
from tests.roadfed.test_report import opened, plotted


def test_the_study_on_one_machine_has_each_case_its_percentiles_and_its_plots(toy, tmp_path):
    trials = timing.plan(toy(training__rounds=2), Where(live=True), [2, 1], [1, 3])
    table = timing.study(trials, 2, RunFolder(tmp_path), lambda _: None)
    measured = pd.read_csv(tmp_path / "measurements.csv")
    counts = table[table["bytes"].isna()].pivot_table("count", "clients", "measure")
    assert counts.index.tolist() == [1, 2, 3, 6]
    assert counts.drop_duplicates().to_dict("records") == [
        {"aggregation": 4, "all rounds": 2, "connect": 2, "round": 4}
    ]
    own = measured.query("clients == 6 and repeat == 1").groupby("measure").seconds.sum()
    assert 0 < own["aggregation"] < own["round"] == pytest.approx(own["all rounds"])
    uploads = table.query("measure == 'upload'")
    assert (uploads["bytes"] / 1e6).round(1).tolist() == [0.2, 0.8, 1.6, 6.5]
    assert uploads["p95"].iloc[-1] == pytest.approx(
        measured.query("measure == 'upload' and bytes > 6e6").seconds.quantile(0.95)
    )
    assert "No update was lost" in timing.describe(table, 2, tmp_path)
    with opened(tmp_path / "report.html") as page:
        assert (
            plotted(page, "round", 1)["y"]
            == table.query("measure == 'round' and clients_per_board == 3")["median"].tolist()
        )
        assert len(plotted(page, "transfers", 0)["x"]) == 4


def test_counts_below_one_are_refused(toy):
    with pytest.raises(InputError, match="count from 1"):
        timing.plan(toy(), Where(live=True), [0], None)
