import pytest

from scenarios import catalogue
from scenarios.schema import KEYS, Scenario
from scenarios.unread import NEEDS


@pytest.mark.parametrize(
    ("slip", "cure", "advice"),
    [
        (
            {"training.staleness": 5},
            {"training.buffer": 2},
            'training.aggregation = "async" or training.buffer',
        ),
        (
            {"training.staleness": 5},
            {"mobility.kind": "grid"},
            'training.aggregation = "async" or training.buffer',
        ),
        ({"data.zone": 100}, {"data.partition": "location"}, 'data.partition = "location"'),
        ({"outages.length": 5}, {"outages.rsu_every": 60}, "outages.rsu_every or outages.backhaul_every"),
        ({"mobility.lanes": 2}, {"mobility.kind": "own.py:road"}, 'mobility.kind = "highway"'),
    ],
)
def test_a_setting_that_nothing_reads_gets_a_warning(slip, cure, advice, caplog):
    Scenario.load("parked", slip | cure)
    assert not caplog.messages
    Scenario.load("parked", slip)
    assert caplog.messages == [f"{next(iter(slip))} has no effect here. It is only read with {advice}."]


def test_a_files_setting_is_warned_of_unless_an_override_turned_it_off(tmp_path, caplog):
    (file := tmp_path / "a.toml").write_text("[data]\nzone = 100\n")
    Scenario.load(file, {"data.partition": "iid"}).overridden({"seed": 2})
    assert not caplog.messages
    Scenario.load(file)
    assert "data.zone has no effect" in caplog.text


@pytest.mark.parametrize("name", catalogue.built_in())
def test_a_built_in_scenario_and_its_stored_form_get_no_warning(name, tmp_path, caplog):
    (file := tmp_path / "scenario.toml").write_text(Scenario.load(name).toml())
    Scenario.load(file)
    assert not caplog.messages


def test_the_table_names_only_settings():
    assert {key for setting, needs in NEEDS.items() for key in (setting, *needs)} <= set(KEYS)
