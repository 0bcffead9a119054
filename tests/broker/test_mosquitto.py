import asyncio
import dataclasses
import socket
import subprocess
import sys
import time

import pytest

from broker import mosquitto
from broker.errors import BrokerError
from broker.mqtt import probe


def listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def test_only_this_run_gets_in_and_the_broker_stops_after_an_error():
    with pytest.raises(KeyError), mosquitto.private_mosquitto() as endpoint:
        assert asyncio.run(probe(endpoint, "t")).versions == ("5",)
        for stranger in ({"username": None, "password": None}, {"password": "guess"}):
            with pytest.raises(BrokerError, match="authorized"):
                asyncio.run(probe(dataclasses.replace(endpoint, **stranger), "t"))
        raise KeyError
    assert not listening(endpoint.port)


def test_the_broker_does_not_outlive_a_killed_run():
    script = (
        "from broker.mosquitto import private_mosquitto\n"
        "with private_mosquitto() as e: print(e.port, flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as run:
        port = int(run.stdout.readline())
        assert listening(port)
        run.kill()
    give_up = time.monotonic() + 10
    while listening(port) and time.monotonic() < give_up:
        time.sleep(0.02)
    assert not listening(port)


def test_a_broker_that_cannot_start_gives_its_reason():
    with (
        pytest.raises(BrokerError, match="nonsense"),
        mosquitto.mosquitto("nonsense 1\n", mosquitto.free_port(), {"a": "b"}),
    ):
        pass


def test_missing_mosquitto_says_how_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(mosquitto, "HOMES", ())
    with pytest.raises(BrokerError, match="apt install mosquitto"), mosquitto.private_mosquitto():
        pass
