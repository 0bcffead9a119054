"""Radios, the backhaul and outages, against published values and closed forms."""

import socket
import threading

import numpy as np
import paho.mqtt.client as paho
import pytest

from roadfed import InputError, Scenario, check, run
from scenarios.channel import Channel
from scenarios.radios import pathloss, signal
from scenarios.radios.overhead import publish_bytes, wire_bytes
from scenarios.radios.radio import Spot
from scenarios.radios.technologies import TECHNOLOGIES
from scenarios.world import build_world


def world(name="city", **overrides):
    return build_world(
        Scenario.load(name, {key.replace("__", "."): value for key, value in overrides.items()})
    )


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (pathloss.highway, 87.82),
        (pathloss.urban, 86.20),
        (pathloss.urban_blocked, 111.42),
        (pathloss.microcell, 89.82),
        (pathloss.microcell_blocked, 109.42),
    ],
)
def test_path_loss_at_100_m_and_5_9_ghz(loss, expected):
    assert loss(100, 5.9) == pytest.approx(expected, abs=0.005)


def test_beyond_the_breakpoint_the_loss_is_that_of_tr_38_901():
    """At 3.5 GHz the breakpoint is at 210 m."""
    published = 32.4 + 40 * np.log10(800) + 20 * np.log10(3.5) - 9.5 * np.log10(210**2 + 8.5**2)
    assert pathloss.microcell(800, 3.5) == pytest.approx(published, abs=0.02)


def test_shadows_have_their_deviation_and_decorrelate_over_ten_metres():
    clear = pathloss.Surroundings(pathloss.Path(lambda d, f: 0, 3), None, lambda d: 1.1)
    model = signal.Signal(TECHNOLOGIES["802.11p"], clear, 2, np.random.default_rng(0))
    places = np.random.default_rng(1).uniform(-300, 300, (8000, 2))
    here, on, far, other = (
        [model.loss(Spot(0, rsu, x + step, y, 0)) for x, y in places]
        for rsu, step in ((0, 0), (0, 10), (0, 80), (1, 0))
    )
    assert (np.mean(here), np.std(here)) == pytest.approx((0, 3), abs=0.15)
    assert np.corrcoef([here, on, far, other])[0, 1:] == pytest.approx([np.exp(-1), 0, 0], abs=0.07)


def test_a_line_of_sight_is_as_likely_as_tr_37_885_says():
    told = pathloss.Surroundings(
        pathloss.Path(lambda d, f: 1, 0), pathloss.Path(lambda d, f: 0, 0), pathloss.urban_sight
    )
    model = signal.Signal(TECHNOLOGIES["802.11p"], told, 3000, np.random.default_rng(0))
    assert np.mean([model.loss(Spot(0, rsu, 100, 0, 0)) for rsu in range(3000)]) == pytest.approx(
        0.336, abs=0.04
    )


def test_802_11p_loses_a_tenth_at_its_sensitivity_and_gives_the_known_goodput():
    way = TECHNOLOGIES["802.11p"].up
    assert way.goodput(np.array([-95.0]))[0] == pytest.approx(0.9 * way.mbps[0])
    # Measurements at the 6 Mbit/s rate give 3 to 5.
    assert 3 < way.mbps[2] * 100_000 / wire_bytes("", 100_000) < 5
    assert 300 < world().radio.range < 500


@pytest.mark.parametrize("kind", list(TECHNOLOGIES))
def test_rates_fall_with_distance_and_a_run_learns(toy, kind):
    radio = world(radio__kind=kind).radio
    near, far, beyond = (
        np.mean([radio.rate(Spot(0, rsu, share * radio.range, 0, 0), True) for rsu in range(300)])
        for share in (0.1, 1, 3)
    )
    assert near > 2 * far > 8 * beyond
    assert run(toy("city", radio__kind=kind, training__rounds=12)).summary["accuracy"] > 0.85


def test_a_publish_has_the_bytes_that_paho_sends():
    received = bytearray()
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5)
        client.connect(*server.getsockname())
        with server.accept()[0] as peer:
            peer.recv(1000)
            reader = threading.Thread(target=lambda: received.extend(peer.makefile("rb").read()))
            reader.start()
            for size in (0, 119, 120, 20_000):
                client.publish("a/b", bytes(size), qos=1)
            client.socket().close()
            reader.join()
    assert len(received) == sum(publish_bytes("a/b", size) for size in (0, 119, 120, 20_000))


def drain(channel, now=0.0):
    through = []
    while (wait := channel.wait()) is not None:
        now += wait
        through.append((channel.take(now), now))
    return through


def test_flows_share_a_channel_equally():
    channel = Channel()
    for flow, size, frame in (
        ("a", 2, "a1"),
        ("a", 2, "a2"),
        ("b", 8, "b1"),
        ("c", 1, "c1"),
        ("d", 18, "d1"),
    ):
        channel.add(0.0, flow, size, frame, lambda _: 2)
    channel.drop(0.0, "d")
    assert drain(channel) == [("c1", 1.5), ("a1", 2.5), ("a2", 4.5), ("b1", 6.5)]


def test_what_is_shared_is_airtime_and_a_new_rate_holds_for_the_rest_of_a_frame():
    channel, rates = Channel(), {"slow": 1, "fast": 10}
    for flow in rates:
        channel.add(0.0, flow, 20, flow, rates.get)
    rates["slow"] = 2
    channel.rerate(2.0, rates.get)
    # After 2 s each has had 1 s. The fast one needs 1 s more, and the slow one 19 / 2.
    assert drain(channel, 2.0) == [("fast", 4.0), ("slow", 12.5)]


def transfers(toy, link, **settings):
    """The seconds of each download and upload of lenet5, and its size."""
    alone = {"fleet__vehicles": 1, "rsus__count": 1, "training__rounds": 1, "training__compression": "none"}
    digits = {"data__source": "mnist-sample", "model__name": "lenet5", "data__samples_per_vehicle": 10}
    table = run(toy(**alone | digits | settings)).transfers.query(f"link == '{link}'")
    down, up = ((own.end - own.start).tolist() for _, own in table.groupby("direction"))
    return down, up, table["size"].iloc[0]


def test_a_transfer_takes_its_bytes_over_the_rate_and_a_round_trip(toy):
    down, up, size = transfers(
        toy, "road", radio__kind="disc", radio__rate_mbps=8, radio__latency=0.1, rsus__capacity=1
    )
    assert down + up == pytest.approx([size / 1e6 + 0.2] * 2, abs=0.001)


def test_lost_packets_cost_airtime(toy):
    down, _, size = transfers(
        toy, "road", radio__kind="disc", radio__rate_mbps=8, radio__loss=0.2, rsus__capacity=1
    )
    assert down == pytest.approx([size / 0.8e6], abs=0.001)


@pytest.mark.parametrize("vehicles", [1, 3])
def test_a_real_radio_shares_its_airtime_and_pays_for_tcp(toy, vehicles):
    settings = {
        "radio__kind": "802.11p",
        "radio__rate_mbps": 2,
        "radio__latency": 0,
        "rsus__capacity": vehicles,
    }
    down, _, size = transfers(toy, "road", fleet__vehicles=vehicles, **settings)
    # Each 1,448 bytes take a packet of 1,500 and half an acknowledgement of 52.
    assert down == pytest.approx([vehicles * size * 1526 / 1448 / 250_000] * vehicles, rel=0.01)


def test_the_backhaul_has_its_own_rate_and_latency_for_each_rsu(toy):
    down, up, size = transfers(
        toy, "backhaul", fleet__vehicles=2, rsus__count=2, backhaul__rate_mbps=4, backhaul__latency=0.05
    )
    assert down + up == pytest.approx([size / 500_000 + 0.1] * 4, abs=0.002)


def test_a_recording_is_replayed_second_by_second(toy, tmp_path):
    (tmp_path / "drive.csv").write_text("time,down_mbps,up_mbps\n0,1,4\n1,0,4\n3,8,4\n60,8,4\n")
    recorded = {"radio__kind": "trace", "radio__path": tmp_path / "drive.csv", "backhaul__rate_mbps": 1e6}
    instant = {"radio__latency": 0, "radio__handover": 0, "backhaul__latency": 0, "rsus__capacity": 1}
    down, up, size = transfers(toy, "road", **recorded | instant)
    on_air = size * 1526 / 1448
    assert down + up == pytest.approx([3 + (on_air - 125_000) / 1e6, on_air / 500_000], abs=0.03)


def test_every_real_recording_runs(toy, shared):
    files = sorted((shared / "data/throughput").iterdir())
    assert len(files) == 6
    for file in files:
        assert run(toy("city", radio__kind="trace", radio__path=file)).summary["updates_accepted"] >= 50


def test_a_handover_takes_its_delay(toy):
    def first_download(delay):
        return (
            run(toy(radio__kind="disc", radio__handover=delay)).transfers.query("link == 'road'").start.min()
        )

    assert first_download(1.5) - first_download(0) == pytest.approx(1.5)


def test_more_hysteresis_means_fewer_handovers():
    counts = [
        world(radio__hysteresis=db, mobility__duration=300).contacts.handovers.sum() for db in (0, 3, 12)
    ]
    assert counts[0] > counts[1] > counts[2]


def test_random_outages_have_their_mean_lengths_and_move_nothing_else():
    found = world(outages__rsu_every=90, outages__length=10)
    assert (found.outages.end - found.outages.start).sum() / (20 * 3600) == pytest.approx(0.1, rel=0.12)
    assert len(found.backhaul.outages.rsu) == 0
    assert np.array_equal(found.sites.xy, world().sites.xy)


@pytest.mark.parametrize("what", ["rsus", "backhaul"])
def test_an_outage_loses_that_rsus_updates_and_it_takes_part_again_afterwards(toy, what):
    slow = {"radio__kind": "disc", "radio__rate_mbps": 0.2, "rsus__capacity": 2, "training__rounds": 14}
    result = run(toy(**slow, **{f"outages__{what}": '[{ rsu = "r0", start = 2.6, end = 9 }]'}))
    accepted = result.updates.query("fate == 'accepted'").merge(result.rounds[["round", "simulated_seconds"]])
    times = accepted.query("rsu == 'r0'").simulated_seconds
    assert not times.between(2.6, 9).any()
    assert accepted.query("rsu == 'r1'").simulated_seconds.between(2.6, 9).any()
    assert result.rounds.updates.iloc[[0, -1]].tolist() == [10, 10]
    assert set(result.updates.query("fate == 'rsu-lost'").rsu) == {"r0"}
    assert result.outages.values.tolist() == [["r0", what.removesuffix("s"), 2.6, 9]]


def test_an_rsu_that_starts_again_joins_the_open_round(toy):
    blip = {"outages__rsus": [{"start": 0.5, "end": 1}], "rsus__count": 1, "training__rounds": 1}
    rounds = run(toy(radio__kind="disc", radio__rate_mbps=0.2, **blip)).rounds
    assert (rounds.closed_by[0], rounds.updates[0]) == ("target", 10)


def test_another_kind_of_radio_sets_the_files_range_and_rate_aside(tmp_path):
    (tmp_path / "s.toml").write_text('[radio]\nkind = "disc"\nrange = 100\nrate_mbps = 1\n')
    figures = [
        check(Scenario.load(tmp_path / "s.toml", {"radio.kind": kind})) for kind in ("Disc", "802.11p")
    ]
    assert [(own["range"], own["up_mbps"] > 5) for own in figures] == [(100, False), (330, True)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"radio__kind": "trace"}, "needs radio.path"),
        ({"radio__path": "x.csv"}, 'only read with radio.kind = "trace"'),
        ({"radio__kind": "lte", "radio__surroundings": "urban"}, "only read by"),
        ({"outages__rsus": '[{ rsu = "r3" }]'}, 'names the RSU "r3", and there is none. Did you mean r'),
        ({"outages__rsus": "[{ start = 5, end = 2 }]"}, "entry 1: ends at 2 s"),
        ({"outages__rsus": "[{ start = 5, stop = 2 }]"}, "entry 1: stop is unknown"),
        ({"outages__rsus": "[5]"}, "entry 1: should be a table"),
        ({"outages__backhaul": "soon"}, "is not a TOML list"),
        ({"outages__rsus": "[{}]"}, "of an RSU that works"),
        ({"outages__rsu_every": 0.01, "outages__length": 0.01}, "over 1000000 outages"),
        ({"fleet__mix": "{ jetson-nano = 0 }"}, "no profile a share"),
        ({"fleet__mix": "{ nano = 1 }"}, "fleet.mix.*nano.*jetson-nano"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        world(**settings)


@pytest.mark.parametrize("what", ["rsus", "backhaul"])
def test_an_outage_for_good_ends_the_run_and_is_named(toy, what):
    summary = run(toy(training__rounds=1000, **{f"outages__{what}": [{"start": 0.3}]})).summary
    assert "from 0.3 s to the world's end, an outage cut off every RSU" in summary["message"]


def test_round_1_does_not_wait_for_an_rsu_that_is_down_from_the_start(toy):
    assert run(toy("city", outages__rsus=[{"rsu": "r03", "end": 50}])).summary["simulated_seconds"] < 5


def test_hysteresis_also_hands_over_where_the_range_has_no_limit():
    unlimited = {"radio__kind": "ideal", "mobility__duration": 100}
    assert world(**unlimited).contacts.handovers.sum() == 0
    assert world(**unlimited, radio__hysteresis=3).contacts.handovers.sum() > 200
