import base64
import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from roadfed import InputError, Scenario, run, tune
from roadfed.folder import RunFolder
from roadfed.reports.time_figures import transfer_seconds
from roadfed.reports.writing import report, view_of
from roadfed.running import Where, attempt
from tests.roadfed.reports.browser import eventually, on_the_map, opened, plotted

LEFTS = "[...document.querySelectorAll('#map .point')].map(own => own.getBoundingClientRect().x)"
NAMES = ["</script><script>alert(1)</script>", "=1+1", "<b>a/+/#</b>", "-7"]


@pytest.fixture
def folder(toy, tmp_path):
    pd.DataFrame({"id": NAMES, "x": [0, 400, 800, 1200], "y": 600}).to_csv(
        tmp_path / "sites.csv", index=False
    )
    run(
        toy(
            "city",
            rsus__positions=tmp_path / "sites.csv",
            training__rounds=5,
            attack__kind="label-flip",
            attack__share=0.3,
            attack__source=0,
            defence__kind="trust",
        ),
        tmp_path / "out",
    )
    return tmp_path / "out"


def test_names_stay_text_in_a_spreadsheet(folder):
    written = set(pd.read_csv(folder / "updates.csv", dtype=str).rsu)
    assert written == {NAMES[0], "'=1+1", NAMES[2], "-7"}


def test_the_report_draws_offline_in_chromium_and_names_stay_text(folder):
    with opened(folder / "report.html") as page:
        page.wait_for_selector("#map .point")
        assert page.locator("#by-round .point").count() == page.locator("#by-time .point").count() == 2 * 5
        assert page.locator("#classes .point").count() == 3 * 3
        assert page.locator("#trust .point").count() == 5 * 20
        assert page.locator("#confusion image").count() == 1
        assert len(on_the_map(page)) == 200
        assert page.locator("#map .point").count() == 200 + 4
        assert plotted(page, "by-round", 0)["y"] == pd.read_csv(folder / "rounds.csv").accuracy.tolist()
        assert set(page.locator("#occupancy .ytick text").all_text_contents()) == set(NAMES)
        for number, name in enumerate(NAMES):
            page.evaluate(f"Plotly.Fx.hover('map', [{{curveNumber: 6, pointNumber: {number}}}])")
            page.locator("#map .hovertext", has_text=f"{name}: ").wait_for(timeout=5000)


def test_a_private_runs_report_plots_epsilon_relevance_rewards_and_alarms(toy, tmp_path):
    private = {"privacy__mechanism": "lrp-laplace", "privacy__epsilon": 200, "fleet__vehicles": 3}
    policy = tune(toy(tune__episodes=20, tune__levels=3, **private))
    (tmp_path / "p.json").write_text(policy.model_dump_json())
    attack = {"attack__kind": "sign-flip", "attack__share": 0.4}
    result = run(toy(privacy__policy=tmp_path / "p.json", **private, **attack), tmp_path / "run")
    (tmp_path / "p.json").unlink()
    with opened(report(result, tmp_path / "again.html")) as page:
        assert plotted(page, "epsilon", 1)["y"] == [200] * 3
        assert plotted(page, "relevance", 0)["y"] == result.relevance["epsilon"].tolist()
        assert plotted(page, "rewards", 0)["y"] == policy.rewards
        assert page.locator("#alarms .point").count() == result.summary["alarms"] > 0


def test_a_forecasts_report_sets_the_model_beside_its_rivals(tmp_path):
    result = run(Scenario.load("traffic-forecast", {"training.rounds": 2, "edge.interval": 2}), tmp_path)
    with opened(tmp_path / "report.html") as page:
        assert plotted(page, "by-round", 0)["y"] == result.rounds["mae"].tolist()
        assert plotted(page, "groups", 1)["y"] == result.groups["alone"].tolist()
        assert page.locator("#groups .point").count() == 4 * 4
        assert plotted(page, "waits", 0)["x"][-1] == pytest.approx(1000 * result.predictions["seconds"].max())


def test_the_report_shows_the_road_and_why_each_update_was_lost(rough, tmp_path):
    result = run(rough(training__selection="random"), tmp_path / "learning")
    with opened(tmp_path / "learning/report.html") as page:
        lost = result.summary["updates_lost_by_fate"]
        bars = [plotted(page, "losses", trace) for trace in range(len(lost))]
        assert {bar["name"].partition(":")[0]: sum(bar["y"]) for bar in bars} == lost
        assert sum(plotted(page, "contacts", 0)["y"]) == len(result.contacts)
        cells = plotted(page, "occupancy", 0)
        present = result.contacts.query(f"start <= {cells['x'][50]} < end").rsu.value_counts()
        assert [row[50] for row in cells["z"]] == present[cells["y"]].tolist()
    alone = run(rough(training__algorithm="none"), tmp_path / "alone")
    with opened(tmp_path / "alone/report.html") as page:
        assert sum(plotted(page, "handovers", 0)["y"]) == alone.summary["handovers"] > 0
        assert f"{alone.summary['coverage']:.1%}" in page.inner_text(".cards")


def figures_of(folder):
    return {name: own for section in view_of([folder]).sections for name, own in section.figures.items()}


@pytest.fixture
def drive(toy, tmp_path):
    """Three vehicles drive east at 10 m/s, 100 m apart. One RSU at 300 m reaches 150 m, and is slow."""
    names = ["<script>", "=1+1", "NA"]
    rows = [(name, t, 100 * n + 10 * t, 0) for n, name in enumerate(names) for t in range(0, 61, 5)]
    pd.DataFrame(rows, columns=["id", "time", "x", "y"]).to_csv(tmp_path / "trace.csv", index=False)
    (tmp_path / "sites.csv").write_text("id,x,y\nr,300,0\n")
    scenario = toy(
        mobility__kind="trace",
        mobility__path=tmp_path / "trace.csv",
        mobility__units="metres",
        fleet__vehicles=None,
        rsus__positions=tmp_path / "sites.csv",
        radio__kind="disc",
        radio__range=150,
        radio__rate_mbps=0.03,
        training__rounds=6,
    )
    return run(scenario, tmp_path / "drive")


def test_the_slider_moves_vehicles_and_colours_them_by_what_they_do(drive, tmp_path):
    seconds = json.loads((drive.folder / "map.json").read_text())["frames"]["seconds"]
    sent, seen = drive.transfers.query("link == 'road'"), set()
    with opened(drive.folder / "report.html") as page:
        for frame in range(1, len(seconds) - 1, 7):
            page.locator("#time").fill(str(frame))
            page.evaluate("() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
            now, shown = seconds[frame], on_the_map(page)
            assert page.inner_text("#clock") == f"{now:.1f} s"
            for n, name in enumerate(["<script>", "=1+1", "NA"]):
                x, busy = 100 * n + 10 * now, sent.query(f"start <= {now} < end")
                state = "Attached" if abs(x - 300) < 150 else "Out of range"
                state = "Downloading" if name in set(busy.receiver) else state
                state = "Uploading" if name in set(busy.sender) else state
                markup = name.replace("<", "&lt;").replace(">", "&gt;")
                assert shown[markup] == (state, pytest.approx(x, abs=0.05), pytest.approx(0, abs=0.05))
                seen.add(state)
        assert len(seen) == 4
        drawn = page.evaluate(LEFTS)
        assert len(drawn) == 1 + 3
        page.locator("#time").fill("0")
        eventually(lambda: min(page.evaluate(LEFTS)) < min(drawn) - 20)
        page.click("#play")
        eventually(lambda: int(page.input_value("#time")) > 2)
        page.click("#play")
        assert page.inner_text("#play") == "Play"
        assert {"=1+1", "NA"} < set(page.locator("#timeline .ytick text").all_text_contents())
        page.locator("#time").fill("0")
        eventually(lambda: on_the_map(page)["&lt;script&gt;"] == ("Out of range", 0, 0))
        page.evaluate("Plotly.Fx.hover('map', [{curveNumber: 2, pointNumber: 1}])")
        page.locator("#map .hovertext", has_text="<script>").wait_for(timeout=5000)
        assert page.locator("canvas").count() == 0
        for plot, words in (("map", "Uploading"), ("timeline", "=1+1")):
            with page.expect_download() as saved:
                page.click(f"#{plot} + .save")
            assert words in ElementTree.parse(saved.value.path()).getroot().itertext()
        page.set_viewport_size({"width": 375, "height": 700})
        eventually(lambda: page.evaluate("document.documentElement.scrollWidth") == 375)
    cells = {
        file.stem: set(pd.read_csv(file, dtype=str, keep_default_na=False).to_numpy().ravel())
        for file in drive.folder.glob("*.csv")
    }
    assert {name for name in cells if "'=1+1" in cells[name]} == {
        "vehicles",
        "contacts",
        "transfers",
        "updates",
    }
    assert "=1+1" not in set().union(*cells.values())
    assert "<script>" in cells["vehicles"]


def test_a_moved_folder_gives_the_same_report_without_its_inputs(drive, tmp_path):
    moved = shutil.move(drive.folder, tmp_path / "moved")
    for name in ("trace.csv", "sites.csv", "moved/model.safetensors"):
        (tmp_path / name).unlink()
    assert report(str(moved), tmp_path / "new.html").read_bytes() == (moved / "report.html").read_bytes()


def test_the_curve_over_bytes_and_the_timeline_follow_the_transfers(drive):
    plots, sent = figures_of(drive.folder), drive.transfers.query("link == 'road'")
    ends = drive.rounds["simulated_seconds"]
    megabytes = [sent.query(f"end <= {end}")["bytes"].sum() / 1e6 for end in ends]
    assert plots["by-bytes"]["data"][0]["x"] == pytest.approx(megabytes)
    lengths = ends - ends.shift(fill_value=0)
    at = lengths.sort_values().index[3]
    uploads = sent.query(f"direction == 'up' and round == {at + 1}")
    bars = next(own for own in plots["timeline"]["data"] if own["name"] == "Upload")
    assert sorted(bars["x"][1::3]) == pytest.approx(sorted(uploads["end"] - ends[at] + lengths[at]), abs=1e-3)


def test_a_resumed_transfer_takes_from_its_first_byte_to_its_last():
    rows = [
        ("a", 0, 0, 1, "interrupted"),
        ("a", 50, 4, 5, "complete"),
        ("a", 0, 6, 7, "cancelled"),
        ("a", 0, 8, 10, "complete"),
        ("b", 0, 1, 2, "interrupted"),
        ("c", 0, 3, 6, "complete"),
    ]
    stretches = pd.DataFrame(rows, columns=["holder", "offset", "start", "end", "outcome"])
    assert transfer_seconds(stretches).tolist() == [5, 2, 3]


def test_a_large_fleet_is_sampled_and_its_page_stays_small(toy, tmp_path):
    scenario = toy("city", training__algorithm="none", fleet__vehicles=10_000, mobility__duration=120)
    folder = run(scenario, tmp_path).folder
    frames = json.loads((folder / "map.json").read_text())["frames"]
    each = np.frombuffer(base64.b64decode(frames["vehicle"]), "<u2").reshape(300, -1)
    assert (each == np.arange(len(frames["names"]))).all()
    assert frames["share"] == pytest.approx(len(frames["names"]) / 10_000)
    assert (folder / "report.html").stat().st_size < 8e6


def test_thousands_of_rounds_are_thinned_and_a_metric_is_plotted(rough, tmp_path):
    folder = run(rough(training__rounds=2, defence__kind="trust"), tmp_path).folder
    assert "metric" not in figures_of(folder)
    rounds, updates = (pd.read_csv(folder / f"{name}.csv") for name in ("rounds", "updates"))
    numbers = np.arange(1, 5001)
    many = rounds.iloc[[0] * 5000].assign(round=numbers, simulated_seconds=numbers, metric=-numbers)
    many.to_csv(folder / "rounds.csv", index=False)
    some = updates.dropna(subset="trust").iloc[[0, 1] * 5000]
    some.assign(round=numbers.repeat(2), fate="late").to_csv(folder / "updates.csv", index=False)
    plots = figures_of(folder)
    assert plots["metric"]["data"][0]["y"][-1] == -5000
    assert sum(plots["losses"]["data"][0]["y"]) == 10_000
    assert max(len(own.get("x", ())) for plot in plots.values() for own in plot["data"]) < 3100


def test_a_folder_can_go_without_its_report(toy, tmp_path):
    attempt(toy(), RunFolder(tmp_path / "run", bare=True), Where(), None)
    assert not (tmp_path / "run/report.html").exists()
    assert "Finished 3 of 3 rounds" in report(tmp_path / "run", tmp_path / "run/report.html").read_text()


def test_a_report_replaces_only_an_earlier_one_and_says_what_is_wrong_with_its_input(toy, tmp_path):
    result, out = run(toy(), tmp_path / "run"), tmp_path / "page.html"
    assert report(result, out) == report([result, result.folder], out) == out
    (tmp_path / "notes.html").write_text("mine")
    for source, file, message in [
        (result, tmp_path / "notes.html", "is not a report"),
        (result, result.folder / "report.html", "run's own report"),
        (result, tmp_path, "Name another file"),
        (run(toy()), out, "has none"),
        ([], out, "at least one"),
        (tmp_path, out, "has no scenario.toml"),
        (tmp_path / "nowhere", out, "no such folder"),
    ]:
        with pytest.raises(InputError, match=message):
            report(source, file)
    assert (tmp_path / "notes.html").read_text() == "mine"
    (result.folder / "rounds.csv").write_text("round\n1\n")
    with pytest.raises(InputError, match="rounds.csv is not as the run wrote it: it has no column simulated"):
        report(result, out)
