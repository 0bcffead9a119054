"""Profiles: their file, their use in virtual time, and how well they predict a live run."""

import asyncio
import contextlib
import queue
import socket
import socketserver
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from broker.endpoint import Endpoint
from broker.mosquitto import free_port, mosquitto
from broker.mqtt import client_for
from roadfed import InputError, Scenario, check, run
from roadfed.field.calibration import calibrate, describe
from roadfed.field.sounding import burst_of, rate_of
from roadfed.field.stopwatch import fit
from vehicle_obu.calibrated import Calibration, Device, Link, read_calibration
from vehicle_obu.jobs import training_seconds
from vehicle_obu.settings import profile_of

OPEN = "listener {port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n"
DEVICE = "format_version = 1\n[device]\ngflops_per_second = 1e6\n"
LINK = DEVICE + "[link]\nup_mbps = 0.08\ndown_mbps = 0.16\n"
UP, DOWN = 10_000, 20_000


@contextlib.contextmanager
def broker(more=""):
    port = free_port()
    with mosquitto(OPEN.format(port=port) + more, port):
        yield port


class Wire:
    """Bytes queue for it in order. Time is booked ahead, so a late thread does not lower the rate."""

    def __init__(self, mbps):
        self.rate, self.free, self.lock = mbps * 1e6 / 8, 0.0, threading.Lock()

    def book(self, size):
        with self.lock:
            self.free = max(self.free, time.monotonic()) + size / self.rate
            return self.free


@contextlib.contextmanager
def throttled(port, wires, latency=0.0):
    """A proxy for `port`. From a connection's first packet, `wires` gives its wire up and its wire down."""

    def pump(source, target, wire, data=b""):
        def deliver():
            with contextlib.suppress(OSError):
                for due, part in iter(passing.get, None):
                    time.sleep(max(due - time.monotonic(), 0))
                    target.sendall(part)
                target.shutdown(socket.SHUT_WR)

        passing, far_end = queue.SimpleQueue(), threading.Thread(target=deliver)
        far_end.start()
        with contextlib.suppress(OSError):
            while data := data or source.recv(2048):
                through = wire.book(len(data))
                passing.put((through + latency, data))
                data = b""
                time.sleep(max(through - time.monotonic() - 0.02, 0))
        passing.put(None)
        far_end.join()

    class Proxy(socketserver.BaseRequestHandler):
        def handle(self):
            up, down = wires(connect := self.request.recv(2048))
            with socket.create_connection(("127.0.0.1", port)) as upstream:
                for end in (upstream, self.request):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                back = threading.Thread(target=pump, args=(upstream, self.request, down))
                back.start()
                pump(self.request, upstream, up, connect)
                back.join()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Proxy) as front:
        front.socket.listen(128)
        threading.Thread(target=front.serve_forever, args=(0.01,)).start()
        try:
            yield Endpoint("127.0.0.1", front.server_address[1])
        finally:
            front.shutdown()


async def first_message(port, topic):
    """Any retained message comes before the one sent here."""
    async with client_for(Endpoint("127.0.0.1", port), "onlooker") as client:
        await client.subscribe("roadfed/#", qos=1)
        await client.publish(topic, b"last", qos=1)
        return (await anext(client.messages)).payload


def seconds(result):
    transfers = result.transfers.assign(seconds=lambda table: table["end"] - table["start"])
    return transfers.groupby(["link", "direction"]).seconds.mean().to_dict()


@pytest.fixture
def written(tmp_path):
    def write(text):
        (tmp_path / "board.toml").write_text(text)
        return tmp_path / "board.toml"

    return write


@pytest.mark.alone
@pytest.mark.parametrize("behind", ["all", "vehicles"])
def test_virtual_time_predicts_a_live_run_behind_a_throttling_proxy(toy, written, tmp_path, behind):
    (tmp_path / "wide.py").write_text(
        "from torch import nn\n"
        "def build(shape, outputs):\n"
        "    return nn.Sequential(nn.Linear(8, 2000), nn.ReLU(), nn.Linear(2000, outputs))\n"
    )
    settings = {
        "model__name": f"{tmp_path}/wide.py:build",
        "fleet__vehicles": 3,
        "rsus__count": 1,
        "training__rounds": 2,
        "data__samples_per_vehicle": 32,
        "radio__chunk_bytes": 131072,
    }
    slow, fast = (Wire(2), Wire(3)), (Wire(1e6), Wire(1e6))
    # A node's will names it, and the calibration's has the topic that it was given.
    is_slow = lambda connect: behind == "all" or b"/vehicle:" in connect  # noqa: E731
    with broker() as port, throttled(port, lambda connect: slow if is_slow(connect) else fast) as endpoint:
        calibration = calibrate(toy(**settings), endpoint, "roadfed/c/road/vehicle:c", probe_seconds=0.6)
        live = run(toy(**settings, radio__kind="ideal"), broker=str(endpoint))
    file = written(calibration.toml())
    virtual = run(
        toy(**settings, radio__kind="measured", radio__path=file, radio__behind=behind, fleet__profile=file)
    )
    # The first round also waits for the nodes to connect.
    predicted, measured = (np.diff(result.rounds.simulated_seconds)[0] for result in (virtual, live))
    assert predicted == pytest.approx(measured, rel=0.1)
    for kind, measured in seconds(live).items():
        if behind == "all" or kind[0] == "road":
            assert seconds(virtual)[kind] == pytest.approx(measured, rel=0.1), kind


@pytest.mark.alone
def test_a_limit_for_each_connection_is_told_from_one_for_the_link(toy, tmp_path):
    topic = "roadfed/calibrate/road/machine:a/machine:a"
    (tmp_path / "acl").write_text("topic readwrite roadfed/+/road/machine:a/machine:a\n")
    with broker(f"acl_file {tmp_path}/acl\n") as port:
        with throttled(port, lambda _: (Wire(4), Wire(1)), latency=0.03) as endpoint:
            link = calibrate(toy(), endpoint, topic, probe_seconds=0.6).link
        assert asyncio.run(first_message(port, topic)) == b"last"
    assert (link.up_mbps, link.down_mbps) == pytest.approx((4, 1), rel=0.07)
    assert link.latency == pytest.approx(0.03, abs=0.01)
    assert (link.capacity_per, link.duplex) == ("connection", "full")


@pytest.mark.alone
def test_directions_that_take_turns_are_found_out(toy):
    wire = Wire(2)
    with broker() as port, throttled(port, lambda _: (wire, wire)) as endpoint:
        link = calibrate(toy(), endpoint, probe_seconds=0.6).link
    assert (link.up_mbps, link.down_mbps) == pytest.approx((2, 2), rel=0.07)
    assert (link.capacity_per, link.duplex) == ("link", "half")


def test_a_broker_that_is_not_there_or_retains_nothing_is_bad_input(toy):
    with pytest.raises(InputError, match="Cannot use the broker at 127.0.0.1"):
        calibrate(toy(), Endpoint("127.0.0.1", free_port()), probe_seconds=0.05)
    with broker("retain_available false\n") as port, pytest.raises(InputError, match="retain them"):
        calibrate(toy(), Endpoint("127.0.0.1", port), probe_seconds=0.05)


def test_neither_a_burst_nor_a_stall_bends_the_rate():
    times = np.maximum(np.arange(1, 41) * 1000 - 6000, 0) / 10_000
    times[13:17] = times[17]
    assert rate_of(times, 1000) == pytest.approx(10_000)
    assert burst_of(times, 1000) == 6000


def test_the_fit_finds_the_costs_of_a_job_a_step_and_a_record():
    def job(steps, batch):
        return 0.5 + steps * (0.02 + batch * 0.001)

    assert fit(job(1, 32), job(10, 32), job(10, 8), 10, 32, 8) == pytest.approx((0.5, 0.02, 0.001))


@pytest.mark.parametrize("times", [(0.01, 1.0, 0.1), (1.1, 1.0, 1.2)])
def test_noise_gives_no_negative_cost_and_leaves_the_own_batch_exact(times):
    per_job, per_step, per_record = fit(*times, 10, 32, 8)
    assert min(per_job, per_step) >= 0 < per_record
    assert per_job + 10 * (per_step + 32 * per_record) == pytest.approx(1.0)


@pytest.mark.alone
def test_the_profile_predicts_a_model_whose_cost_is_known(toy, written, tmp_path):
    (tmp_path / "slow.py").write_text(
        "import time\n"
        "from torch import nn\n"
        "class Slow(nn.Linear):\n"
        "    def forward(self, x):\n"
        "        time.sleep(0.03 + 0.002 * len(x))\n"
        "        return super().forward(x)\n"
        "def build(shape, outputs):\n"
        "    return Slow(8, outputs)\n"
    )
    calibration = calibrate(toy(model__name=f"{tmp_path}/slow.py:build"), None, probe_seconds=0.1)
    file = written(calibration.toml())
    assert read_calibration(file) == calibration
    assert calibration.link is None
    for batch, tolerance in ((32, 0.1), (16, 0.15)):
        predicted = training_seconds(profile_of(str(file)), 6 * 8 * 3, 10 * batch, 2, batch)
        assert predicted == pytest.approx(20 * (0.03 + 0.002 * batch), rel=tolerance)


@pytest.mark.parametrize(
    ("more", "behind", "down", "up"),
    [
        ("", None, 4 / DOWN, 4 / UP),
        ('capacity_per = "rsu"', None, 2 / DOWN, 2 / UP),
        ('capacity_per = "connection"', None, 1 / DOWN, 1 / UP),
        # An RSU's connection sends one model after the other, and each then comes down to its vehicle.
        ('capacity_per = "connection"', "all", 1.5 / UP + 1 / DOWN, 1 / UP + 1.5 / DOWN),
    ],
)
def test_a_measured_link_is_shared_as_its_file_says(toy, written, more, behind, down, up):
    file = written(LINK + more)
    settings = {"radio__kind": "measured", "radio__path": file, "radio__behind": behind}
    result = run(toy(**settings, radio__chunk_bytes=8192, fleet__vehicles=4, training__rounds=1))
    size, found = result.transfers["size"][0], seconds(result)
    assert (found["road", "down"], found["road", "up"]) == pytest.approx((size * down, size * up), rel=0.15)
    assert (found["backhaul", "down"] > size / UP) == (behind == "all")


def test_a_burst_passes_at_once_and_half_duplex_makes_the_directions_take_turns(toy, written):
    def upload(more, **settings):
        settings |= {"radio__kind": "measured", "radio__path": written(LINK + more), "radio__behind": "all"}
        result = run(toy(**settings, fleet__vehicles=1, rsus__count=1, training__rounds=1))
        return seconds(result)["road", "up"]

    assert upload("") - upload("up_burst_bytes = 10000000") == pytest.approx(3300 / UP, rel=0.1)
    # In small chunks, one comes down while the next goes up.
    full, half = (upload(f'duplex = "{kind}"', radio__chunk_bytes=512) for kind in ("full", "half"))
    assert half > 1.15 * full


def test_profiles_are_names_in_any_case_or_files_beside_whoever_names_them(tmp_path, monkeypatch):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/s.toml").write_text("[fleet]\nmix = { Jetson-Orin = 1, pi.toml = 2, 'old.toml' = 3 }\n")
    monkeypatch.chdir(tmp_path)
    overrides = {"fleet.mix.new.toml": 4, "fleet.mix.lab/old.toml": None, "fleet.mix.JETSON-orin": 5}
    assert Scenario.load("lab/s.toml", overrides).fleet.mix == {
        "jetson-orin": 5,
        str(tmp_path / "lab/pi.toml"): 2,
        str(tmp_path / "new.toml"): 4,
    }
    assert Scenario.load("lab/s.toml", {"fleet.profile": "Jetson-Nano"}).fleet.profile == "jetson-nano"
    assert Scenario.load("lab/s.toml", {"fleet.profile": "a.toml"}).fleet.profile == str(tmp_path / "a.toml")


def test_the_options_that_it_prints_use_the_file(toy, written):
    link = Link(up_mbps=2, down_mbps=5)
    calibration = Calibration(device=Device(gflops_per_second=1e6, seconds_per_step=0.25), link=link)
    words = describe(calibration, written(calibration.toml())).split()
    options = dict(words[at + 1].split("=") for at, word in enumerate(words) if word == "--set")
    figures = check(toy(**options, data__samples_per_vehicle=64))
    assert (figures["up_mbps"], figures["down_mbps"], figures["range"]) == (2, 5, None)
    assert figures["training_seconds"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (DEVICE, {}, r"board.toml has no \[link\].*--broker"),
        (LINK.replace("= 1\n", "= 2\n"), {}, "has format 2.*Upgrade"),
        ("seed = 1", {}, "is no profile"),
        ("[link", {}, "not valid TOML"),
        (LINK.replace("up_mbps", "up_mpbs"), {}, "link.up_mpbs is not part.*Did you mean up_mbps"),
        (LINK.replace("0.08", "0"), {}, "link.up_mbps = 0 should be greater"),
        (LINK.replace("up_mbps = 0.08", ""), {}, "link.up_mbps is missing"),
        (LINK + "duplex = 'yes'", {}, "should be 'full' or 'half'"),
        (LINK, {"radio__behind": "all", "backhaul__latency": 1}, "Unset backhaul.latency"),
        (LINK, {"radio__path": None}, '"measured" needs radio.path'),
        (LINK, {"radio__kind": "lte", "radio__path": None, "radio__behind": "all"}, "behind is only read"),
        (LINK, {"fleet__profile": "jetson-nanno"}, "nor a file. Did you mean jetson-nano"),
        (LINK, {"fleet__profile": "absent.toml"}, "absent.toml: No such file"),
    ],
)
def test_what_is_wrong_with_a_profile_is_named(toy, written, text, settings, message):
    with pytest.raises(InputError, match=message):
        check(toy(**{"radio__kind": "measured", "radio__path": written(text)} | settings))


def test_a_board_calibrates_without_the_world():
    code = "import sys, roadfed.field.calibration; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"pandas", "plotly", "pyproj", "simpy", "scenarios.world", "scenarios.cast"} & set(
        loaded.split()
    )
