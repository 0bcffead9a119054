"""A model's upload and download against a bare paho publish of the same bytes, through one Mosquitto.

python benchmarks/transfers.py
"""

import os
import queue
import socket
import tempfile
import time
from pathlib import Path

import numpy as np
import paho.mqtt.client as paho
import pandas as pd
from command import roadfed

from broker.mosquitto import free_port, mosquitto

CONFIGURATION = "listener {} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n"
ONE = {"fleet.vehicles": 1, "rsus.count": 1, "model.name": "conv2", "data.samples_per_vehicle": 2}
EACH, REPEATS = 20, 3


def bare(port, size):
    """Seconds from `publish` to `on_message`, at QoS 1, between two threaded clients."""
    arrivals, clients = queue.Queue(), [paho.Client(paho.CallbackAPIVersion.VERSION2) for _ in range(2)]
    sender, receiver = clients
    receiver.on_message = receiver.on_subscribe = lambda *_: arrivals.put(time.perf_counter())
    for client in clients:
        client.connect("127.0.0.1", port)
        client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.loop_start()
    receiver.subscribe("bare", qos=1)
    arrivals.get()
    seconds = []
    for _ in range(EACH):
        payload = os.urandom(size)
        began = time.perf_counter()
        sender.publish("bare", payload, qos=1)
        seconds.append(arrivals.get() - began)
    for client in clients:
        client.disconnect()
        client.loop_stop()
    return seconds


def ours(port, compression):
    settings = ONE | {
        "training.compression": compression,
        "training.rounds": EACH,
        "training.evaluate_every": EACH,
    }
    with tempfile.TemporaryDirectory() as out:
        roadfed("run", "parked", "--live", "--broker", f"127.0.0.1:{port}", "--out", out, settings=settings)
        road = pd.read_csv(Path(out, "transfers.csv")).query("link == 'road'")
    return road.assign(seconds=road["end"] - road["start"])


def main():
    with mosquitto(CONFIGURATION.format(port := free_port()), port):
        for compression in ("8-bit", "none"):
            tables, plain = [], []
            for _ in range(REPEATS):
                tables.append(ours(port, compression))
                plain += bare(port, size := tables[-1]["size"].iloc[0])
            medians, theirs = pd.concat(tables).groupby("direction")["seconds"].median(), np.median(plain)
            ratios = ", ".join(
                f"{way} {1000 * own:.2f} ms ({own / theirs:.2f}x)" for way, own in medians.items()
            )
            print(f"{size / 1e6:.1f} MB: paho {1000 * theirs:.2f} ms; {ratios}", flush=True)


if __name__ == "__main__":
    main()
