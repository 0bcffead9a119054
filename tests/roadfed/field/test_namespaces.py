"""A testbed across network namespaces, in which a vehicle's link is really cut."""

import contextlib
import json
import secrets
import subprocess
import time

import pandas as pd
import pytest

from tests.roadfed.field.lab import ROADFED, Lab

HOSTS = {"server": "10.77.0.1", "north": "10.77.0.2", "south": "10.77.0.3", "car": "10.77.0.4"}
CABLES = (("server", "north"), ("server", "south"), ("car", "north"), ("car", "south"))


@pytest.fixture
def inside():
    """The command prefix for each machine. The car reaches only the RSUs, at 2 Mbit/s downwards."""
    names = {machine: f"roadfed-{secrets.token_hex(3)}-{machine}" for machine in HOSTS}

    def inside(machine):
        return ["ip", "netns", "exec", names[machine]]

    def at(machine, command):
        subprocess.run([*inside(machine), *command.split()], check=True, capture_output=True)

    with contextlib.ExitStack() as stack:
        try:
            for machine, name in names.items():
                subprocess.run(["ip", "netns", "add", name], check=True, capture_output=True)
                stack.callback(subprocess.run, ["ip", "netns", "delete", name])
                at(machine, "ip link set lo up")
                at(machine, f"ip address add {HOSTS[machine]}/32 dev lo")
            for one, other in CABLES:
                at(one, f"ip link add name {other} type veth peer name {one} netns {names[other]}")
                for here, there in ((one, other), (other, one)):
                    at(here, f"ip link set {there} up")
                    at(here, f"ip route add {HOSTS[there]} dev {there} src {HOSTS[here]}")
            for rsu in ("north", "south"):
                at(rsu, "tc qdisc add dev car root tbf rate 2mbit burst 16k latency 200ms")
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"network namespaces are not available: {error}")
        yield inside


def test_a_vehicle_whose_link_is_cut_in_mid_download_resumes_at_the_other_rsu(inside, tmp_path):
    machines = {
        "server": {"host": HOSTS["server"], "central": True},
        "north": {"host": HOSTS["north"], "rsus": ["north"]},
        "south": {"host": HOSTS["south"], "rsus": ["south"]},
        "car": {"vehicles": ["car"], "locate": "reachability", "keepalive": 2},
    }
    settings = [
        "model.name=mlp",
        "training.rounds=1",
        "radio.chunk_bytes=16384",
        "data.samples_per_vehicle=50",
    ]
    with Lab(tmp_path, machines, brokers="per-rsu") as lab:
        for machine in lab.machines:
            lab.start(machine, command=[*inside(machine), *ROADFED])
        command = [
            *inside("server"),
            *ROADFED,
            "run",
            "parked",
            "--testbed",
            lab.path,
            "--out",
            tmp_path / "out",
        ]
        with subprocess.Popen(
            [*command, "--json", *(f"--set={s}" for s in settings)], stdout=subprocess.PIPE
        ) as run:
            sent = [*inside("north"), "cat", "/sys/class/net/car/statistics/tx_bytes"]
            while run.poll() is None and int(subprocess.check_output(sent)) < 250_000:
                time.sleep(0.05)
            subprocess.run([*inside("north"), "ip", "link", "set", "car", "down"], check=True)
            summary = json.loads(run.stdout.read())
    road = pd.read_csv(tmp_path / "out/transfers.csv").query("link == 'road'").sort_values("end")
    assert road[["sender", "receiver", "outcome"]].values.tolist() == [
        ["north", "car", "interrupted"],
        ["south", "car", "complete"],
        ["car", "south", "complete"],
    ]
    assert 0 < road.bytes.iloc[0] == road.offset.iloc[1]
    assert (summary["updates_accepted"], summary["handovers"], summary["machines_missing"]) == (1, 1, {})
