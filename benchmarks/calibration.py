"""The figures of `docs/calibration.md`: virtual runs against live ones, on links that `tc` limits.

    sudo python benchmarks/calibration.py [CASE...] [--congestion reno]
    python benchmarks/calibration.py --device      # the device profile against timed jobs

It makes two network namespaces, a board and a broker, joins them by veth pairs, and removes them at the end.
"""

import argparse
import contextlib
import json
import os
import select
import socket
import socketserver
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from broker.endpoint import Endpoint
from broker.mosquitto import find_program

PORT = 1883
DEEP, SHALLOW = "burst 32kbit latency 400ms", "burst 16kb latency 50ms"
SLOW, FAST = "10.77.1", "10.77.2"
CONFIGURATION = f"listener {PORT}\nallow_anonymous true\nset_tcp_nodelay true\nlog_dest none\n"


@dataclass(frozen=True)
class Case:
    up: str
    down: str
    model: str
    vehicles: int
    rsus: int
    behind: str
    bucket: str


CASES = {
    "a": Case("4mbit", "4mbit", "lenet5", 1, 1, "all", DEEP),
    "b": Case("3mbit", "12mbit", "lenet5", 3, 1, "all", SHALLOW),
    "c": Case("20mbit", "20mbit", "mlp", 6, 2, "all", DEEP),
    "d": Case("500kbit", "500kbit", "oriented-gradients", 5, 2, "all", DEEP),
    "e": Case("2mbit", "2mbit", "lenet5", 1, 1, "vehicles", SHALLOW),
    "f": Case("10mbit", "30mbit", "mlp", 8, 2, "vehicles", DEEP),
    "g": Case("100kbit", "100kbit", "oriented-gradients", 2, 1, "vehicles", DEEP),
    # Here the cloud's evaluation is a visible part of a round.
    "h": Case("100mbit", "100mbit", "conv2", 3, 1, "all", "burst 64kb latency 100ms"),
}


def sh(line):
    subprocess.run(line.split(), check=True)


@contextlib.contextmanager
def namespaces(case, congestion):
    """Gives the board's name. It reaches the broker over a slow link and over one with no limit."""
    board, server = (f"roadfed-{end}-{os.getpid()}" for end in ("board", "broker"))
    with contextlib.ExitStack() as stack:
        for name in (board, server):
            sh(f"ip netns add {name}")
            stack.callback(sh, f"ip netns delete {name}")
            sh(f"ip -n {name} link set lo up")
            if congestion:
                sh(f"ip netns exec {name} sysctl -q net.ipv4.tcp_congestion_control={congestion}")
        for device, net in (("slow", SLOW), ("fast", FAST)):
            sh(f"ip -n {board} link add {device} type veth peer name {device} netns {server}")
            for host, name in enumerate((server, board), 1):
                sh(f"ip -n {name} address add {net}.{host}/24 dev {device}")
                sh(f"ip -n {name} link set {device} up")
        for name, rate in ((board, case.up), (server, case.down)):
            sh(f"tc -n {name} qdisc add dev slow root tbf rate {rate} {case.bucket}")
        file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "mosquitto.conf")
        file.write_text(CONFIGURATION)
        broker = subprocess.Popen(["ip", "netns", "exec", server, find_program("mosquitto"), "-c", file])
        stack.callback(broker.wait)
        stack.callback(broker.terminate)
        yield board


class Switch(socketserver.BaseRequestHandler):
    """Sends vehicles, known by their wills' topics, over the slow link, and other nodes over the fast one."""

    def handle(self):
        connect = self.request.recv(65536)
        net = SLOW if b"/vehicle:" in connect else FAST
        with socket.create_connection((f"{net}.1", PORT)) as broker, contextlib.suppress(OSError):
            ends = {self.request: broker, broker: self.request}
            for end in ends:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            broker.sendall(connect)
            while data := (source := select.select(list(ends), [], [])[0][0]).recv(2**20):
                ends[source].sendall(data)


def times(result):
    """Mean seconds. Round 1 also waits for the nodes to connect, so it is left out of the round time."""
    transfers = result.transfers.assign(seconds=lambda table: table["end"] - table["start"])
    means = transfers.groupby(["link", "direction"])["seconds"].mean()
    return {"round": result.rounds["simulated_seconds"].diff().mean()} | {
        " ".join(kind): seconds for kind, seconds in means.items()
    }


def on_the_board(case):
    from roadfed import Scenario, run
    from roadfed.field.calibration import calibrate

    settings = {
        "model.name": case.model,
        "fleet.vehicles": case.vehicles,
        "rsus.count": case.rsus,
        "data.samples_per_vehicle": 200,
        "training.rounds": 4,
        "training.deadline": 600,
    }
    began = time.monotonic()
    calibration = calibrate(Scenario.load("parked", settings), Endpoint(f"{SLOW}.1", PORT))
    seconds = time.monotonic() - began
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "board.toml")
        file.write_text(calibration.toml())
        link = {"radio.kind": "measured", "radio.path": file, "radio.behind": case.behind}
        virtual = run(Scenario.load("parked", settings | link | {"fleet.profile": file}))
    url = f"{SLOW}.1:{PORT}"
    if case.behind == "vehicles":
        switch = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Switch)
        switch.daemon_threads = True
        switch.socket.listen(128)
        threading.Thread(target=switch.serve_forever, daemon=True).start()
        url = f"127.0.0.1:{switch.server_address[1]}"
    live = run(Scenario.load("parked", settings), broker=url)
    last_partials = live.transfers.groupby("round")["end"].max()
    concluding = (live.rounds.set_index("round")["simulated_seconds"] - last_partials).iloc[1:].mean()
    found = {"seconds": seconds, "link": calibration.link.model_dump(), "concluding": concluding}
    print(json.dumps(found | {"predicted": times(virtual), "measured": times(live)}))


def compare(name, congestion):
    case = CASES[name]
    with namespaces(case, congestion) as board:
        line = ["ip", "netns", "exec", board, sys.executable, __file__, "--on-the-board", name]
        found = json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)
    print(f"{name}: {case}\n  calibrated in {found['seconds']:.1f} s: {found['link']}")
    for what, measured in found["measured"].items():
        # A backhaul with no limit takes no virtual time.
        if case.behind == "all" or not what.startswith("backhaul"):
            report(what, found["predicted"][what], measured)
    print(f"  of the live round, the cloud's averaging and evaluation took {found['concluding']:.3f} s")


def device():
    """A profile made at a batch size of 32, against a vehicle's job on 640 records."""
    from learning.cores import single_threaded_torch
    from learning.task import Task
    from roadfed import Scenario
    from roadfed.field.calibration import calibrate
    from scenarios.cast import Cast

    for model in ("mlp", "lenet5", "conv2"):
        settings = {"model.name": model, "fleet.vehicles": 1, "data.samples_per_vehicle": 640}
        with tempfile.TemporaryDirectory() as folder, single_threaded_torch():
            file = Path(folder, "board.toml")
            file.write_text(calibrate(Scenario.load("parked", settings), None).toml())
            cast = Cast(Scenario.load("parked", settings | {"fleet.profile": file}), live=True)
            learner, [vehicle] = cast.learner, cast.learner.shards
            for batch in (32, 8, 128):
                job = [(Task(vehicle, 1, learner.initial_state, 1, batch, 0.05, 0.0), ())]
                measured = statistics.median(timeit.repeat(partial(learner.local_steps, job), number=1))
                report(f"{model}, {batch}", cast.training_seconds(vehicle, 640, 1, batch), measured)


def report(what, predicted, measured):
    error = predicted / measured - 1
    print(f"  {what:14} predicted {predicted:7.3f} s  measured {measured:7.3f} s  {error:+6.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument(
        "--congestion", help="TCP's congestion control, such as reno; by default the system's"
    )
    parser.add_argument("--device", action="store_true")
    parser.add_argument("--on-the-board", choices=CASES, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.device:
        device()
    elif arguments.on_the_board:
        on_the_board(CASES[arguments.on_the_board])
    else:
        for name in arguments.cases or CASES:
            compare(name, arguments.congestion)
