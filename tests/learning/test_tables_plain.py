import json

import numpy as np
import pandas as pd
import pytest

from learning.errors import InputError
from learning.settings import DataSettings
from learning.tabular.load import load_table
from learning.tabular.recipe import Recipe


@pytest.fixture
def trips():
    rng = np.random.default_rng(0)
    speed = np.arange(100) + 0.5
    return pd.DataFrame({"Road": rng.choice(["ring", "città"], 100), "Speed": speed, "Delay": 3 * speed + 7})


@pytest.fixture
def load(tmp_path):
    def load(table, seed=1, private=False, **settings):
        text = table if isinstance(table, str) else table.to_csv(index=False)
        (tmp_path / "t.csv").write_bytes(text.encode())
        settings = DataSettings(source=str(tmp_path / "t.csv"), **{"target": "delay"} | settings)
        return load_table(settings, seed, private)

    return load


def test_rows_are_split_by_the_seed_and_scaled_by_the_validation_records(load, trips):
    data = load(trips)
    assert (len(data.train), len(data.validation), len(data.test), data.input_shape) == (80, 16, 20, (3,))
    assert len(np.unique(np.concatenate([data.train.y, data.test.y]))) == 100
    cloud = data.train.subset(data.validation)
    assert (cloud.x[:, 2].mean(), cloud.x[:, 2].std()) == pytest.approx((0, 1), abs=1e-6)
    assert np.ptp(np.concatenate([data.train.y, data.test.y])) * data.test.scale[0] == pytest.approx(3 * 99)
    assert np.array_equal(load(trips).test.x, data.test.x)
    assert not np.array_equal(load(trips, seed=2).test.x, data.test.x)


def test_the_recipe_ignores_all_but_the_validation_records(load, trips):
    data = load(trips)
    delay = Recipe.parse(data.recipe).layout.target
    seen = np.rint((delay.mean + delay.deviation * data.train.y[data.validation] - 8.5) / 3)
    trips.loc[~trips.index.isin(seen)] = ["secret", 1e6, -5.0]
    assert load(trips).recipe == data.recipe


@pytest.mark.parametrize(
    "save",
    [
        lambda table: table.to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n"),
        lambda table: table.to_csv(sep="\t"),
        lambda table: "Delay\nDelay by road and speed\n\n" + table.to_csv(index=False),
        lambda table: table[:50].to_csv(index=False) + table[50:].to_csv(index=False),
        lambda table: table.rename(columns=str.upper).to_csv(index=False) + "ring,3,n/a\n,,\n",
        lambda table: table.to_csv(index=False).replace("ring", " Ring ", 9),
    ],
)
def test_a_table_as_people_save_it_gives_the_same_records(load, trips, save):
    clean, saved = load(trips), load(save(trips))
    assert np.array_equal(saved.train.x, clean.train.x) and np.array_equal(saved.train.y, clean.train.y)


@pytest.mark.parametrize("features", [["speed", "ROAD"], "speed, road", '["speed","road"]'])
def test_features_are_chosen_by_a_list_or_by_text(load, trips, features):
    recipe = Recipe.parse(load(trips.assign(ID=range(100)), features=features).recipe)
    assert [feature.name for feature in recipe.layout.features] == ["Speed", "Road"]


def test_text_is_classes_and_numbers_are_on_request(load, trips):
    assert Recipe.parse(load(trips, target="road").recipe).layout.target.labels == ["città", "ring"]
    trips["Delay"] = ["10", "2", "2.0", "10"] * 25
    assert not load(trips).train.has_classes
    data = load(trips, task="classification")
    assert Recipe.parse(data.recipe).layout.target.labels == ["2", "10"]
    assert np.bincount(np.concatenate([data.train.y, data.test.y])).tolist() == [50, 50]


def test_a_private_run_always_has_a_class_for_labels_that_the_cloud_has_not_seen(load, trips):
    recipe = Recipe.parse(load(trips, target="road", private=True).recipe)
    assert recipe.layout.target.labels == ["città", "ring", "(other)"]


def test_every_group_has_a_holders_row(load, trips):
    data = load(trips.assign(Car=[f"car{row % 40}" for row in range(100)]), group="car")
    assert data.groups.names == [f"car{number}" for number in range(40)]
    assert set(np.delete(data.groups.train, data.validation)) == set(range(40))
    assert data.input_shape == (3,)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({}, {"target": None}, "set data.target .* Road, Speed, Delay"),
        ({}, {"target": "delays"}, 'no column "delays". Did you mean delay'),
        ({}, {"target": "x"}, "Its columns are Road, Speed, Delay"),
        ({}, {"features": "speed,delay"}, "the column to predict"),
        ({}, {"group": "delay"}, "different columns"),
        ({}, {"validation": 0}, "2 or more"),
        ({}, {"validation": 80}, "only 80 records"),
        ({}, {"target": "road", "task": "regression"}, "line 2: Road .* is not a number"),
        ({"Speed": [1, "fast"] + [2] * 98}, {}, 'line 3: Speed "fast" is not a number'),
        ({"Delay": [f"{n % 3}%" for n in range(100)]}, {}, 'line 2: Delay "0%" is not a number'),
        ({"Road": [f"road {n}" for n in range(100)]}, {}, "too many. Leave it out of data.features"),
        ({"Road": ["ring"] * 99 + ["Total"]}, {}, "line 101: .* sums up"),
        ({"Delay": "late"}, {}, "nothing to learn"),
        ({"Delay": ""}, {}, "gives 0 records"),
    ],
)
def test_a_bad_table_or_setting_names_the_cause(load, trips, change, settings, message):
    with pytest.raises(InputError, match=message):
        load(trips.assign(**change), **settings)


STORED = {
    "format_version": 1,
    "layout": {
        "kind": "rows",
        "features": [
            {"kind": "number", "name": "Speed", "mean": 50, "deviation": 10},
            {"kind": "category", "name": "Road", "labels": ["A1", "ring"]},
        ],
        "target": {"kind": "number", "name": "Delay", "mean": 100, "deviation": 20},
    },
}


def test_a_stored_recipe_answers_for_rows_without_a_target(tmp_path):
    (tmp_path / "q.csv").write_text("road,speed\nRING,70\n\nlane,\n")
    questions = Recipe.parse(json.dumps(STORED)).questions(tmp_path / "q.csv")
    assert questions.x.tolist() == [[2, 0, 1], [0, 0, 0]]
    answers = questions.answers(np.array([[1.0], [-0.5]]))
    assert answers.to_dict("list") == {"line": [2, 4], "prediction": [120, 90]}


def test_classes_are_answered_by_name(load, trips, tmp_path):
    questions = Recipe.parse(load(trips, target="road").recipe).questions(tmp_path / "t.csv")
    assert questions.answers(np.eye(2)[[1, 0] * 50])["prediction"].tolist() == ["ring", "città"] * 50


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "damaged"),
        ("[]", "damaged"),
        (json.dumps(STORED).replace('"deviation": 10', '"deviation": 0'), "damaged: .*deviation"),
        (json.dumps(STORED | {"format_version": 2, "new": 1}), "format 2. Upgrade"),
    ],
)
def test_a_bad_recipe_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        Recipe.parse(text)
