"""Provisioned bundles against a real Mosquitto. Each refusal is set beside the same thing succeeding."""

import queue
import shutil
import socket
import ssl
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import pytest
from paho.mqtt import client as mqtt

from broker.mosquitto import LOOPBACK, free_port, mosquitto
from broker.topics import address
from roadfed.field import certificates
from roadfed.field.authority import Authority
from roadfed.field.bundle import Bundle, client_context, key_file
from roadfed.field.membership import add, revoke
from roadfed.field.provision import provision

INVENTORY = """\
[machines.lab]
central = true
host = "{host}"
port = {port}
rsus = ["north"]
vehicles = ["bus", "taxi", "+", "#", "%u", "cloud", "bus/x"]
"""
BUS, TAXI, RSU, MACHINE = "vehicle:bus", "vehicle:taxi", "rsu:north", "machine:lab"
ODD = [address("vehicle", name) for name in ("+", "#", "%u", "cloud", "bus/x")]
PATIENCE = 10
# Who may send, and who may receive, on each hop.
TRAFFIC = [
    (TAXI, RSU, "road"),
    (RSU, TAXI, "road"),
    (RSU, "cloud", "backhaul"),
    ("cloud", RSU, "backhaul"),
    (MACHINE, "cloud", "control"),
    ("cloud", MACHINE, "control"),
]


class Lab:
    def __init__(self, folder, host=LOOPBACK):
        self.path, self.host, self.port = folder / "testbed", host, free_port()
        (folder / "in.toml").write_text(INVENTORY.format(host=host, port=self.port))
        provision(folder / "in.toml", self.path)
        self.bundle = self.path / "bundles/lab"

    def broker(self):
        return mosquitto((self.bundle / "broker/mosquitto.conf").read_text(), self.port, home=self.bundle)

    def key(self, identity):
        return (self.path / "operator" if identity == "cloud" else self.bundle) / key_file(identity)

    def context(self, key):
        context = client_context(self.bundle / "ca.pem", key)
        context.verify_flags |= ssl.VERIFY_X509_STRICT  # As Python has it from 3.13.
        return context

    def admits(self, context, name=None):
        """Whether an MQTT 3.1.1 CONNECT is accepted. The client's own doubts about the broker are raised."""
        with ExitStack() as stack:
            link = stack.enter_context(socket.create_connection((LOOPBACK, self.port), PATIENCE))
            try:
                if context:
                    link = stack.enter_context(context.wrap_socket(link, server_hostname=name or self.host))
                link.sendall(b"\x10\x0d\x00\x04MQTT\x04\x02\x00\x3c\x00\x01x")
                return link.recv(4) == b"\x20\x02\x00\x00"
            except ssl.SSLCertVerificationError:
                raise
            except (ssl.SSLError, ConnectionError):
                return False

    @contextmanager
    def login(self, identity, claims=None):
        client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, protocol=mqtt.MQTTv5)
        client.tls_set_context(self.context(self.key(identity)))
        client.username_pw_set(claims)
        node = Node(client)
        client.connect(LOOPBACK, self.port)
        try:
            assert node.answer() == "Success"
            yield node
        finally:
            client.disconnect()


class Node:
    def __init__(self, client):
        self.client, self.answers, self.heard = client, queue.SimpleQueue(), []
        client.on_connect = client.on_publish = lambda _c, _u, _m, reason, _p: self.answers.put(reason)
        client.on_subscribe = lambda _c, _u, _m, reasons, _p: self.answers.put(reasons[0])
        client.on_message = lambda _c, _u, message: self.heard.append((message.topic, message.payload))

    def answer(self):
        for _ in range(10 * PATIENCE):
            if not self.answers.empty():
                return self.answers.get()
            self.client.loop(0.1)
        raise TimeoutError

    def publish(self, topic, payload):
        self.client.publish(topic, payload, qos=1)
        return self.answer()

    def subscribe(self, pattern):
        self.client.subscribe(pattern)
        assert not self.answer().is_failure

    def received(self):
        """All that the broker has passed on so far, since its answer to a request comes after that."""
        self.subscribe("nothing")
        return self.heard


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("lab"))
    with lab.broker():
        yield lab


def test_every_provisioned_identity_gets_in(lab):
    for identity in (BUS, RSU, MACHINE, "cloud", *ODD):
        assert lab.admits(lab.context(lab.key(identity)))
    assert lab.admits(Bundle(lab.bundle).endpoint(BUS, RSU).tls)


def test_a_client_without_a_certificate_stays_out(lab):
    context = ssl.create_default_context(cafile=lab.bundle / "ca.pem")
    assert not lab.admits(None)
    assert not lab.admits(context)
    context.load_cert_chain(lab.key(BUS))
    assert lab.admits(context)


def test_another_testbeds_vehicle_stays_out(lab, tmp_path):
    assert not lab.admits(lab.context(Lab(tmp_path).key(BUS)))


def test_a_brokers_certificate_is_no_way_in(lab):
    assert not lab.admits(lab.context(lab.bundle / "broker/server.pem"))


@pytest.mark.parametrize(("age", "admitted"), [(6, True), (8, False), (-0.9, True), (-1.1, False)])
def test_a_certificate_holds_only_in_its_time(lab, tmp_path, monkeypatch, age, admitted):
    then = certificates.now() - timedelta(days=age)
    monkeypatch.setattr(certificates, "now", lambda: then)
    (tmp_path / "key.pem").write_bytes(Authority(lab.path / "authority").issue_temporary("vehicle:emulated"))
    assert lab.admits(lab.context(tmp_path / "key.pem")) == admitted


def test_a_revoked_key_stays_out_even_when_its_vehicle_is_let_in_again(tmp_path):
    lab = Lab(tmp_path, "localhost")
    stolen, other = lab.context(lab.key(BUS)), lab.context(lab.key(TAXI))
    with lab.broker():
        assert lab.admits(stolen)
    revoke(lab.path, "bus")
    with lab.broker():
        assert (lab.admits(stolen), lab.admits(other)) == (False, True)
    add(lab.path, "bus", "lab")
    with lab.broker():
        assert (lab.admits(stolen), lab.admits(lab.context(lab.key(BUS)))) == (False, True)


def test_a_broker_cannot_pass_for_another(lab):
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        lab.admits(lab.context(lab.key(BUS)), name="other.example")


def test_a_vehicles_certificate_cannot_serve_as_a_brokers(tmp_path):
    lab = Lab(tmp_path)
    context = lab.context(lab.key(TAXI))
    context.check_hostname = False  # Or the name alone would be reason enough.
    with lab.broker():
        assert lab.admits(context)
    shutil.copy(lab.key(BUS), lab.bundle / "broker/server.pem")
    with lab.broker(), pytest.raises(ssl.SSLCertVerificationError, match="purpose"):
        lab.admits(context)


@pytest.mark.parametrize(
    ("sender", "recipient", "hop"), [*TRAFFIC, (RSU, "all", "road"), ("cloud", "all", "control")]
)
def test_a_vehicle_cannot_publish_as_another_node(lab, sender, recipient, hop):
    topic = f"roadfed/run/{hop}/{recipient}/{sender}"
    with lab.login(MACHINE if recipient == "all" else recipient) as listener:
        listener.subscribe(topic)
        for identity in (BUS, *ODD):
            with lab.login(identity, claims=sender) as impostor:
                assert impostor.publish(topic, b"forged") == "Not authorized"
        with lab.login(sender) as genuine:
            assert genuine.publish(topic, b"genuine") == "Success"
        assert listener.received() == [(topic, b"genuine")]


@pytest.mark.parametrize("identity", [BUS, *ODD])
def test_a_vehicle_reads_only_what_is_meant_for_it(lab, identity):
    topics = [f"roadfed/run/{hop}/{recipient}/{sender}" for sender, recipient, hop in TRAFFIC]
    own = f"roadfed/run/road/{identity}/{RSU}"
    with lab.login(identity) as spy, lab.login(RSU) as rsu:
        for pattern in ("#", "roadfed/+/road/+/+", f"$share/spies/{topics[0]}", "$SYS/#", *topics):
            spy.subscribe(pattern)
        rsu.subscribe(topics[0])
        for topic, (sender, _, _) in zip(topics, TRAFFIC, strict=True):
            with lab.login(sender) as node:
                assert not node.publish(topic, b"secret").is_failure
        rsu.publish(own, b"model")
        assert rsu.received() == [(topics[0], b"secret")]
        assert set(spy.received()) == {(own, b"model")}
