import contextlib
import os
import shutil

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from roadfed import Scenario, run, tune
from roadfed.report import render_comparison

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


@contextlib.contextmanager
def opened(file):
    """The page in Chromium. It must ask for nothing else, and raise no error or dialog."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    problems, requests = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: (problems.append("a dialog"), dialog.dismiss()))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())
        yield page
    assert problems == []
    assert requests == [file.as_uri()]


def plotted(page, plot, trace):
    page.wait_for_selector(f"#{plot} .main-svg")
    return page.evaluate(f"document.getElementById('{plot}').data[{trace}]")


def test_the_report_draws_offline_in_chromium_and_names_stay_text(folder):
    with opened(folder / "report.html") as page:
        page.wait_for_selector("#map .point")
        assert page.locator("#by-round .point").count() == page.locator("#by-time .point").count() == 2 * 5
        assert page.locator("#classes .point").count() == 3 * 3
        assert page.locator("#trust .point").count() == 5 * 20
        assert page.locator("#confusion image").count() == 1
        assert page.locator("#map .point").count() == 200 + 4
        assert plotted(page, "by-round", 0)["y"] == pd.read_csv(folder / "rounds.csv").accuracy.tolist()
        assert set(page.locator("#occupancy .ytick text").all_text_contents()) == set(NAMES)
        for number, name in enumerate(NAMES):
            page.evaluate(f"Plotly.Fx.hover('map', [{{curveNumber: 2, pointNumber: {number}}}])")
            page.locator("#map .hovertext", has_text=f"{name}: ").wait_for(timeout=5000)


def test_a_private_runs_report_plots_epsilon_relevance_rewards_and_alarms(toy, tmp_path):
    private = {"privacy__mechanism": "lrp-laplace", "privacy__epsilon": 200, "fleet__vehicles": 3}
    policy = tune(toy(tune__episodes=20, tune__levels=3, **private))
    (tmp_path / "p.json").write_text(policy.model_dump_json())
    attack = {"attack__kind": "sign-flip", "attack__share": 0.4}
    result = run(toy(privacy__policy=tmp_path / "p.json", **private, **attack), tmp_path / "run")
    with opened(result.folder / "report.html") as page:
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


def test_runs_are_compared_by_accuracy_against_epsilon(toy, tmp_path):
    runs = [
        run(toy(privacy__mechanism=name, privacy__epsilon=epsilon, seed=seed), tmp_path / str(place))
        for place, (name, epsilon, seed) in enumerate(
            [("laplace", 8, 1), ("laplace", 1, 1), ("laplace", 1, 2), ("none", 1, 1)]
        )
    ]
    (tmp_path / "all.html").write_text(render_comparison([own.folder for own in runs]), encoding="utf-8")
    high, first, second, plain = (own.summary["accuracy"] for own in runs)
    with opened(tmp_path / "all.html") as page:
        line = plotted(page, "accuracy", 0)
        assert (line["x"], line["y"]) == ([1, 8], pytest.approx([(first + second) / 2, high]))
        assert plotted(page, "accuracy", 1)["y"] == [plain] * 2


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
