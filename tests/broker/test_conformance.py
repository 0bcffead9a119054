"""One suite for both brokers: the virtual one must behave as Mosquitto does."""

import itertools
import queue
import socket

import paho.mqtt.client as paho
import pytest

from broker.codec import decode, encode
from broker.messages import Done, Gone
from broker.mosquitto import private_mosquitto
from broker.virtual import Publication, VirtualBroker


class Virtual:
    def __init__(self):
        self.broker, self.inbox, self.silent = VirtualBroker(), {}, set()

    def _deliver(self, deliveries):
        for delivery in deliveries:
            self.inbox[delivery.client].append((delivery.publication.topic, delivery.publication.message))
            if delivery.client not in self.silent:
                self.broker.acknowledge(delivery)

    def connect(self, client, will=None, keep=False, retain_will=False, acknowledge=True):
        self.inbox[client] = []
        (self.silent.discard if acknowledge else self.silent.add)(client)
        self._deliver(self.broker.connect(client, will and Publication(will, Gone(), retain_will), keep))

    def subscribe(self, client, topic_filter):
        self._deliver(self.broker.subscribe(client, topic_filter))

    def publish(self, topic, message, retain=False):
        self._deliver(self.broker.publish(Publication(topic, message, retain)))

    def lose(self, client):
        self._deliver(self.broker.lose(client))

    def received(self, client):
        found, self.inbox[client] = self.inbox[client], []
        return found


class Real:
    def __init__(self, endpoint):
        self.endpoint, self.clients, self.opened = endpoint, {}, []
        self.fences = itertools.count()
        self.connect("publisher")

    def connect(self, client, will=None, keep=False, retain_will=False, acknowledge=True):
        mqtt = paho.Client(
            paho.CallbackAPIVersion.VERSION2,
            client,
            not keep,
            reconnect_on_failure=False,
            manual_ack=not acknowledge,
        )
        inbox, replies = queue.Queue(), queue.Queue()
        mqtt.on_message = lambda _, __, message: inbox.put((message.topic, decode(message.payload)))
        mqtt.on_connect = mqtt.on_subscribe = mqtt.on_disconnect = lambda *_: replies.put(None)
        mqtt.username_pw_set(self.endpoint.username, self.endpoint.password)
        if will:
            mqtt.will_set(will, b"", 1, retain_will)
        mqtt.connect(self.endpoint.host, self.endpoint.port)
        mqtt.loop_start()
        replies.get(timeout=5)
        self.clients[client] = mqtt, inbox, replies
        self.opened.append(mqtt)

    def subscribe(self, client, topic_filter, qos=1):
        mqtt, _, replies = self.clients[client]
        mqtt.subscribe(topic_filter, qos)
        replies.get(timeout=5)

    def publish(self, topic, message, retain=False):
        self.clients["publisher"][0].publish(topic, encode(message), 1, retain).wait_for_publish(5)

    def lose(self, client):
        mqtt, _, replies = self.clients[client]
        mqtt.socket().shutdown(socket.SHUT_WR)
        replies.get(timeout=5)  # The broker has closed its end too, so it knows.

    def received(self, client):
        """Everything ahead of a marker, which shows that no more is coming."""
        fence = f"fence/{next(self.fences)}"
        self.subscribe(client, fence, qos=0)
        self.publish(fence, Gone())
        return list(iter(lambda: self.clients[client][1].get(timeout=5), (fence, Gone())))


@pytest.fixture(params=["virtual", "mosquitto"])
def broker(request):
    if request.param == "virtual":
        yield Virtual()
        return
    with private_mosquitto() as endpoint:
        real = Real(endpoint)
        yield real
        for mqtt in real.opened:
            mqtt.disconnect()
            mqtt.loop_stop()


@pytest.mark.parametrize(
    ("topic_filter", "matched"),
    [
        ("a/b", ["a/b"]),
        ("a/+", ["a/b", "a/c"]),
        ("+/b", ["a/b", "x/b"]),
        ("a/#", ["a", "a/b", "a/c", "a/b/c"]),
        ("+/+/+", ["a/b/c"]),
    ],
)
def test_filters_match_and_order_is_kept(broker, topic_filter, matched):
    broker.connect("one")
    broker.subscribe("one", topic_filter)
    for topic in ("a", "a/b", "a/c", "a/b/c", "x/b"):
        broker.publish(topic, Done(1))
    assert [topic for topic, _ in broker.received("one")] == matched


def test_a_late_subscriber_gets_only_the_last_retained_message(broker):
    for number, retain in ((1, True), (2, True), (3, False)):
        broker.publish("a/b", Done(number), retain)
    for client, topic_filter in (("exact", "a/b"), ("wild", "a/+")):
        broker.connect(client)
        broker.subscribe(client, topic_filter)
        assert broker.received(client) == [("a/b", Done(2))]


def test_a_will_is_published_and_clears_what_was_retained(broker):
    broker.connect("rsu", will="beacon", retain_will=True)
    broker.publish("beacon", Done(1), retain=True)
    broker.connect("early")
    broker.subscribe("early", "beacon")
    broker.lose("rsu")
    assert broker.received("early") == [("beacon", Done(1)), ("beacon", Gone())]
    broker.connect("late")
    broker.subscribe("late", "beacon")
    assert broker.received("late") == []


def test_taking_a_connection_over_publishes_its_will(broker):
    broker.connect("rsu")
    broker.subscribe("rsu", "will")
    broker.connect("vehicle", will="will")
    broker.connect("vehicle")
    assert broker.received("rsu") == [("will", Gone())]


@pytest.mark.parametrize(("keep", "expected"), [(True, [1, 2, 3]), (False, [])])
def test_only_a_kept_session_redelivers_queues_and_stays_subscribed(broker, keep, expected):
    broker.connect("one", keep=keep, acknowledge=False)
    broker.subscribe("one", "t")
    broker.publish("t", Done(1))
    assert broker.received("one") == [("t", Done(1))]
    broker.lose("one")
    broker.publish("t", Done(2))
    broker.connect("one", keep=keep)
    broker.publish("t", Done(3))
    assert [message.serial for _, message in broker.received("one")] == expected


def test_an_acknowledged_message_is_not_delivered_again(broker):
    broker.connect("one", keep=True)
    broker.subscribe("one", "t")
    broker.publish("t", Done(1))
    assert broker.received("one") == [("t", Done(1))]
    broker.lose("one")
    broker.connect("one", keep=True)
    assert broker.received("one") == []
