import os
import shutil

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from roadfed import run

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
        page.goto((folder / "report.html").as_uri())
        page.wait_for_selector("#map .point")
        assert page.locator("#by-round .point").count() == page.locator("#by-time .point").count() == 2 * 5
        assert page.locator("#classes .point").count() == 3 * 3
        assert page.locator("#trust .point").count() == 5 * 20
        assert page.locator("#confusion image").count() == 1
        assert page.locator("#map .point").count() == 200 + 4
        plotted = page.evaluate("document.getElementById('by-round').data[0].y")
        assert plotted == pd.read_csv(folder / "rounds.csv").accuracy.tolist()
        for number, name in enumerate(NAMES):
            page.evaluate(f"Plotly.Fx.hover('map', [{{curveNumber: 2, pointNumber: {number}}}])")
            page.locator("#map .hovertext", has_text=f"{name}: ").wait_for(timeout=5000)
    assert problems == []
    assert requests == [(folder / "report.html").as_uri()]
