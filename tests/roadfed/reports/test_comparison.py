import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from torch import nn

from roadfed import InputError, run
from roadfed.folder import csv_of
from roadfed.reports.case_figures import mean_curve
from roadfed.reports.cases import study
from roadfed.reports.members import Member
from roadfed.reports.writing import report, view_of
from tests.roadfed.reports.browser import opened, plotted


def rows_of(page, heading):
    rows = page.locator("section", has=page.get_by_role("heading", name=heading)).locator("tr")
    return [row.locator("th, td").all_text_contents() for row in rows.all()]


def test_runs_are_compared_by_accuracy_against_epsilon(toy, tmp_path):
    runs = [
        run(toy(privacy__mechanism=name, privacy__epsilon=epsilon, seed=seed), tmp_path / str(place))
        for place, (name, epsilon, seed) in enumerate(
            [("laplace", 8, 1), ("laplace", 1, 1), ("laplace", 1, 2), ("none", 1, 1)]
        )
    ]
    high, first, second, plain = (own.summary["accuracy"] for own in runs)
    with opened(report(runs, tmp_path / "all.html")) as page:
        line = plotted(page, "accuracy", 0)
        assert (line["x"], line["y"]) == ([1, 8], pytest.approx([(first + second) / 2, high]))
        assert plotted(page, "accuracy", 1)["y"] == [plain] * 2
        assert [[*row[:2], row[-1]] for row in rows_of(page, "Cases")] == [
            ["privacy.mechanism", "privacy.epsilon", "Runs"],
            ["laplace", "8", "1"],
            ["laplace", "1", "2"],
            ["none", "1", "1"],
        ]


def test_a_sweep_has_bands_and_intervals_and_says_which_runs_it_lacks(toy, tmp_path):
    def build(shape, outputs):
        return nn.Linear(shape[0], outputs)

    rows, results, attack = [], {}, {"attack__kind": "label-flip", "attack__source": 0, "model__name": build}
    for share in (0.1, 0.6):
        for seed in (1, 2, 3):
            folder = f"runs/{share}-{seed}"
            results[share, seed] = run(toy(attack__share=share, seed=seed, **attack), tmp_path / folder)
            rows.append((share, seed, folder, "done", ""))
    shutil.rmtree(tmp_path / "runs/0.6-3")
    rows += [(0.9, 1, "runs/gone", "failed", "=<script>alert(1)</script>"), (0.9, 2, None, "pending", "")]
    table = pd.DataFrame(rows, columns=["attack.share", "seed", "folder", "status", "message"])
    (tmp_path / "sweep.csv").write_bytes(csv_of(table))
    (tmp_path / "sweep.json").write_text(json.dumps({"format_version": 1, "vary": ["attack.share"]}))
    curves = np.array([results[0.1, seed].rounds["accuracy"] for seed in (1, 2, 3)])
    low, high = stats.ttest_1samp(curves, 0).confidence_interval(0.95)
    successes = [results[0.6, seed].summary["attack_success_rate"] for seed in (1, 2)]
    with opened(report(tmp_path, tmp_path / "sweep.html")) as page:
        assert plotted(page, "accuracy-by-round", "0.1")["y"] == pytest.approx(curves.mean(axis=0))
        assert plotted(page, "accuracy-by-round", 0)["y"] == pytest.approx([*high, *low[::-1]], abs=1e-5)
        for across in ("time", "bytes"):
            assert plotted(page, f"accuracy-by-{across}", "0.1")["y"][-1] == pytest.approx(
                curves[:, -1].mean()
            )
        final = plotted(page, "attack_success_rate-against-attack-share", 0)
        assert (final["x"], final["y"][1]) == ([0.1, 0.6], pytest.approx(np.mean(successes)))
        assert final["error_y"]["array"][1] == pytest.approx(12.7062 * np.ptp(successes) / 2, rel=1e-4)
        assert [row[-1] for row in rows_of(page, "Cases")] == ["Runs", "3", "2 of 3", "0 of 2"]
        assert [row[:4] for row in rows_of(page, "Left out")[1:]] == [
            ["0.6", "3", "failed", "Its folder is missing."],
            ["0.9", "1", "failed", "=<script>alert(1)</script>"],
            ["0.9", "2", "unfinished", "It has not finished."],
        ]
        assert "2 failed and 1 unfinished" in page.inner_text("#warning")


def test_a_sweep_with_no_runs_yet_says_so_and_a_later_format_is_refused(tmp_path):
    (tmp_path / "sweep.json").write_text('{"format_version": 1, "vary": ["rsus.count"]}')
    assert "No run is done" in view_of([tmp_path]).message
    for text, message in (('{"format_version": 2}', "Upgrade"), ("[", "not whole JSON")):
        (tmp_path / "sweep.json").write_text(text)
        with pytest.raises(InputError, match=message):
            view_of([tmp_path])


def labels(*settings):
    own = study([Member("", "done", settings=each) for each in settings])
    return {case.label(own.keys): len(case.members) for case in own.cases}


def test_what_a_run_fills_in_labels_a_case_only_if_nothing_else_does():
    def one(seed, chunk, model="/a/net.py:build", rate=0.1):
        return {"seed": seed, "radio.chunk_bytes": chunk, "model.name": model, "training.learning_rate": rate}

    assert labels(one(1, 512), one(2, 1024), one(1, 512, "python:ResNet", 0.2)) == {
        "model.name = net.py:build": 2,
        "model.name = python:ResNet": 1,
    }
    assert list(labels(one(1, 512), one(1, 1024))) == ["radio.chunk_bytes = 512", "radio.chunk_bytes = 1024"]
    assert list(labels(one(1, 8), one(2, 8, rate=1.0)))[1] == "training.learning_rate = 1"
    assert list(labels(one(1, 8), one(1, 8, "/b/net.py:build")))[1] == "model.name = /b/net.py:build"


def test_the_mean_over_time_interpolates_each_run_and_keeps_its_last_score():
    members = [
        Member("", "done", rounds=pd.DataFrame(points, columns=["time", "score"]))
        for points in ([(1, 0.1), (3, 0.5)], [(2, 0.3), (4, np.nan), (6, 0.9)])
    ]
    times, means, _ = mean_curve(members, "time", "score")
    assert (times.tolist(), means.tolist()) == ([2, 3, 6], pytest.approx([0.3, 0.475, 0.7]))
