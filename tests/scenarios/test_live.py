"""The same nodes over real Mosquitto."""

import asyncio
import contextlib
import select
import socket
import socketserver
import threading
import time

import pytest
import trustme

from broker.mosquitto import free_port, mosquitto
from roadfed import InputError, run
from scenarios import live

OPEN = "listener {port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n"
LOCKED = "listener {port} 127.0.0.1\npassword_file passwords\nset_tcp_nodelay true\n"


@contextlib.contextmanager
def broker(configuration=OPEN, port=None):
    port = port or free_port()
    with mosquitto(configuration.format(port=port), port, {"ann": "s3/cret"}):
        yield port


@pytest.fixture
def scenario(toy):
    return toy(training__engine="serial", data__partition="dirichlet", radio__chunk_bytes=300)


@pytest.fixture
def expected(scenario):
    return run(scenario).summary["model_sha256"]


def test_live_and_virtual_runs_give_the_same_model(toy):
    scenario = toy(
        training__engine="serial", data__source="mnist-sample", model__name="lenet5", training__rounds=2
    )
    virtual, real = run(scenario), run(scenario, live=True)
    assert real.summary["mode"] == "live"
    assert real.summary["model_sha256"] == virtual.summary["model_sha256"]
    assert real.updates.equals(virtual.updates)
    assert real.summary["bytes_up"] == pytest.approx(virtual.summary["bytes_up"], rel=0.001)


def test_moving_vehicles_hand_over_and_the_run_ends_with_the_world(toy):
    scenario = toy(
        "city",
        fleet__vehicles=30,
        mobility__speed=150,
        mobility__blocks=2,
        mobility__duration=4,
        rsus__count=4,
        training__rounds=10**6,
        training__vehicles_per_round=5,
    )
    summary = run(scenario, live=True).summary
    assert summary["ending"] == "world-ended"
    assert summary["handovers"] > 10
    assert summary["accuracy"] > 0.8


def test_it_runs_inside_a_running_event_loop(scenario, expected):
    async def notebook_cell():
        return run(scenario, live=True)

    assert asyncio.run(notebook_cell()).summary["model_sha256"] == expected


def test_two_runs_share_a_broker(scenario, expected):
    results = []
    with broker() as port:
        other = threading.Thread(target=lambda: results.append(run(scenario, broker=f"127.0.0.1:{port}")))
        other.start()
        results.append(run(scenario, broker=f"127.0.0.1:{port}"))
        other.join()
    assert [result.summary["model_sha256"] for result in results] == [expected] * 2


def test_mutual_tls_and_a_password(scenario, expected, tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    authority.issue_cert("ann").private_key_and_cert_chain_pem.write_to_path(tmp_path / "ann.pem")
    tls = f"cafile {tmp_path}/ca.pem\ncertfile {tmp_path}/server.pem\n"
    tls += f"keyfile {tmp_path}/server.pem\nrequire_certificate true\n"
    with broker(LOCKED + tls) as port:
        url = f"mqtts://ann@127.0.0.1:{port}?cert={tmp_path}/ann.pem"
        with pytest.raises(InputError, match="certificate verify failed.*ca=FILE"):
            run(scenario, broker=url)
        url += f"&ca={tmp_path}/ca.pem"
        with pytest.raises(InputError, match="ROADFED_BROKER_PASSWORD"):
            run(scenario, broker=url)
        monkeypatch.setenv("ROADFED_BROKER_PASSWORD", "s3/cret")
        assert run(scenario, tmp_path / "out", broker=url).summary["model_sha256"] == expected
    assert not any(b"s3/cret" in file.read_bytes() for file in (tmp_path / "out").iterdir())


def test_a_broker_that_speaks_only_mqtt_311(scenario, expected):
    levels = []

    class OldBroker(socketserver.BaseRequestHandler):
        def handle(self):
            connect = self.request.recv(65536)
            levels.append(connect[connect.index(b"MQTT") + 4])
            if levels[-1] == 5:
                self.request.sendall(b"\x20\x02\x00\x01")  # CONNACK: unacceptable protocol version.
                return
            with socket.create_connection(("127.0.0.1", port)) as upstream, contextlib.suppress(OSError):
                ends = {self.request: upstream, upstream: self.request}
                for end in ends:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                upstream.sendall(connect)
                while data := (source := select.select(list(ends), [], [])[0][0]).recv(65536):
                    ends[source].sendall(data)

    with broker(LOCKED) as port, socketserver.ThreadingTCPServer(("127.0.0.1", 0), OldBroker) as front:
        front.socket.listen(128)
        threading.Thread(target=front.serve_forever, args=(0.01,)).start()
        try:
            result = run(scenario, broker=f"mqtt://ann:s3%2Fcret@127.0.0.1:{front.server_address[1]}")
        finally:
            front.shutdown()
    assert result.summary["model_sha256"] == expected
    assert levels[0] == 5
    assert set(levels[1:]) == {4}


def test_an_unusable_broker_is_bad_input_and_leaves_no_folder(scenario, tmp_path, monkeypatch):
    monkeypatch.setattr("broker.mqtt.TIMEOUT", 1.0)
    with pytest.raises(InputError, match="Cannot use the broker at 127.0.0.1"):
        run(scenario, tmp_path / "out", broker=f"mqtt://127.0.0.1:{free_port()}")
    (tmp_path / "acl").write_text("topic readwrite elsewhere/#\n")
    with broker(OPEN + f"acl_file {tmp_path}/acl\n") as port, pytest.raises(InputError, match="ACL"):
        run(scenario, tmp_path / "out", broker=f"mqtt://127.0.0.1:{port}")
    assert not (tmp_path / "out").exists()


def test_nodes_reconnect_when_the_broker_restarts(toy):
    with contextlib.ExitStack() as running:
        port = running.enter_context(broker())

        def restart(done):
            if done.round == 2:
                running.close()
                running.enter_context(broker(port=port))

        result = run(
            toy(training__rounds=30, training__deadline=10), broker=f"127.0.0.1:{port}", on_round=restart
        )
    assert result.summary["ending"] == "rounds"
    assert result.rounds.updates.min() > 0
    assert result.rounds.updates.iloc[-1] == 10


def test_a_broker_that_stays_away_ends_the_run_with_its_results(toy, monkeypatch):
    monkeypatch.setattr(live, "LONGEST_OUTAGE", 1.0)
    with contextlib.ExitStack() as running:
        port = running.enter_context(broker())
        result = run(toy(), broker=f"127.0.0.1:{port}", on_round=lambda _: running.close())
    assert result.failed
    assert result.summary["rounds"] == 1
    assert "out of reach" in result.summary["message"]


@pytest.mark.alone
@pytest.mark.parametrize("speed", [1, 5])
def test_the_world_shapes_live_links_as_it_does_virtual_ones(toy, speed):
    slow = {"radio__kind": "lte", "radio__rate_mbps": 0.04 / speed, "radio__latency": 0.05 * speed}
    scenario = toy(**slow, fleet__vehicles=3, rsus__count=1, training__rounds=1, training__compression="none")
    began, real = time.monotonic(), run(scenario, live=True, speed=speed)
    assert time.monotonic() - began < 3 + 2 * real.summary["simulated_seconds"] / speed
    spans = [
        own.transfers.query("link == 'road'").eval("end - start").mean() for own in (real, run(scenario))
    ]
    assert spans[0] == pytest.approx(spans[1], rel=0.15)


@pytest.mark.parametrize("what", ["rsus", "backhaul"])
def test_an_outage_takes_an_rsu_out_of_a_live_run_and_brings_it_back(toy, what):
    outage = {f"outages__{what}": [{"rsu": "r0", "start": 3, "end": 12}], "mobility__duration": 20}
    result = run(
        toy(**outage, radio__kind="disc", radio__rate_mbps=0.2, training__rounds=99), live=True, speed=5
    )
    ends = result.updates.query("fate == 'accepted'").merge(result.rounds[["round", "simulated_seconds"]])
    during = ends.query("4 < simulated_seconds < 12").rsu
    assert (set(during), set(ends.query("simulated_seconds > 12").rsu)) == ({"r1"}, {"r0", "r1"})
