import asyncio
import dataclasses
import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest

from broker import mosquitto
from broker.errors import BrokerError
from broker.mqtt import client_for, probe, quietly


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


def soon(condition):
    give_up = time.monotonic() + 10
    while not condition() and time.monotonic() < give_up:
        time.sleep(0.02)
    return condition()


def keeper_and_broker(parent, port):
    [broker] = [
        child
        for child in psutil.Process(parent).children(recursive=True)
        if child.name() == "mosquitto" and any(c.laddr.port == port for c in child.net_connections())
    ]
    return broker.parent(), broker


@pytest.mark.parametrize("killed", ["run", "its process group", "run and keeper"])
def test_neither_the_broker_nor_its_passwords_outlive_a_killed_run(killed, tmp_path):
    script = (
        "from broker.mosquitto import private_mosquitto\n"
        "with private_mosquitto() as e: print(e.port, flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
        env=os.environ | {"TMPDIR": str(tmp_path)},
    ) as run:
        port = int(run.stdout.readline())
        keeper, broker = keeper_and_broker(run.pid, port)
        assert str(tmp_path) in " ".join(broker.cmdline())
        if killed == "run and keeper":
            keeper.suspend()  # Or it would do its work before it is killed.
        os.killpg(run.pid, signal.SIGKILL) if killed == "its process group" else run.kill()
        if killed == "run and keeper":
            keeper.kill()
    assert soon(lambda: not listening(port))
    assert list(tmp_path.iterdir()) == []


def test_a_private_broker_that_is_killed_or_whose_keeper_is_comes_back_on_its_port(caplog):
    with mosquitto.private_mosquitto() as endpoint:
        for which in (1, 0):
            keeper_and_broker(os.getpid(), endpoint.port)[which].kill()
            assert soon(lambda: "has been started again" in caplog.text)
            assert asyncio.run(probe(endpoint, "t")).versions == ("5",)
            caplog.clear()
    assert not listening(endpoint.port)


def test_a_client_that_does_not_read_cannot_fill_the_broker():
    async def fill():
        async with client_for(endpoint, "deaf") as deaf, client_for(endpoint, "loud") as loud:
            await deaf.subscribe("t", qos=1)
            asyncio.get_running_loop().remove_reader(deaf._client.socket())
            for _ in range(800):
                await loud.publish("t", bytes(10**6), qos=1)
            held = broker.memory_info().rss
            deaf._client.socket().shutdown(socket.SHUT_RDWR)
            return held

    with mosquitto.private_mosquitto() as endpoint:
        _, broker = keeper_and_broker(os.getpid(), endpoint.port)
        # Of the 800 MB it keeps 256 MiB, and Mosquitto 2.0.11 has two copies of each message.
        assert asyncio.run(quietly(fill())) < 650e6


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
