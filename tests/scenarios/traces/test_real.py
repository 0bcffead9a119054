import json
import sys

import numpy as np
import pytest

from roadfed import Scenario, cli
from scenarios.world import build_world

TWO_MINUTES = ["fcd_2min.xml.gz", "fcd_2min_geo.xml.gz", "fcd_2min.csv", "ns2_2min_mobility.tcl"]
CABS = "mobility.columns={ latitude = 1, longitude = 2, time = 4 }"


def bologna(shared, file, **more):
    overrides = {"mobility.path": shared / "data/bologna" / file} | more
    return build_world(Scenario.load(shared / "scenarios/bologna.toml", overrides))


def coverage(world):
    return world.contacts.vehicle_seconds / world.tracks.leg_seconds.sum()


def test_bolognas_four_files_give_the_same_fleet_and_coverage(shared):
    first, *others = (bologna(shared, file) for file in TWO_MINUTES)
    assert len(first.vehicles) == 382
    # SUMO's own mean is over positions, and counts each vehicle's first, at which it stands.
    assert first.tracks.mean_speed * len(first.tracks.legs) / 23_174 == pytest.approx(8.46, abs=0.01)
    for world in others:
        assert (world.vehicles, world.tracks.duration) == (first.vehicles, 119)
        assert coverage(world) == pytest.approx(coverage(first), rel=0.001)


def test_a_network_ties_degrees_to_its_metres(shared):
    network = {"mobility.network": shared / "data/bologna/net.xml.gz"}
    plain = bologna(shared, TWO_MINUTES[0])
    assert np.abs(bologna(shared, TWO_MINUTES[1], **network).tracks.xy - plain.tracks.xy).max() < 0.2
    in_degrees = bologna(shared, TWO_MINUTES[0], **network, **{"rsus.units": "degrees"})
    assert 0 < np.abs(in_degrees.sites.xy - plain.sites.xy).max() < 0.2


@pytest.mark.parametrize(("reach", "published"), [(150, 0.728), (300, 0.905)])
def test_bologna_has_its_published_figures(shared, reach, published):
    world = bologna(shared, "fcd.xml.gz", **{"radio.range": reach})
    tracks, rsus = world.tracks, world.sites.xy
    assert (len(tracks.names), len(tracks.time), tracks.duration, len(rsus)) == (5574, 482_930, 1797, 29)
    assert tracks.mean_speed == pytest.approx(6.02, abs=0.02)
    nearest = np.min([np.hypot(*(tracks.xy - rsu).T) for rsu in rsus], axis=0)
    assert np.mean(nearest <= reach) == pytest.approx(published, abs=0.0005)
    assert coverage(world) == pytest.approx(published, abs=0.01)


@pytest.mark.parametrize(
    ("settings", "vehicles"),
    [
        (["mobility.path=route14_outbound.csv"], 8),
        (["mobility.path=around-visnjan-with-car.gpx"], 1),
        (["mobility.path=cabs", CABS], 2),
        (["mobility.path=cabs/new_abboip.txt", CABS], 1),
        (["mobility.path=cabs/new_aiwalb.txt", CABS], 1),
        (["mobility.kind=parked", "rsus.positions=site-optus-melbCBD.csv", "fleet.vehicles=125"], 125),
    ],
)
def test_every_gps_file_runs(shared, toy_files, tmp_path, monkeypatch, settings, vehicles):
    monkeypatch.chdir(shared / "data/gps")
    monkeypatch.setattr("signal.signal", lambda *_: None)
    given = [*map("=".join, toy_files.items()), "mobility.kind=trace", "training.rounds=2", *settings]
    arguments = ["run", "highway", "--out", str(tmp_path), *(f"--set={setting}" for setting in given)]
    monkeypatch.setattr(sys, "argv", ["roadfed", *arguments])
    with pytest.raises(SystemExit) as exit:
        cli.main()
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (exit.value.code, summary["rounds"]) == (0, 2)
    assert summary["updates_accepted"] > 0
    assert len(build_world(Scenario.load(tmp_path / "scenario.toml")).vehicles) == vehicles
