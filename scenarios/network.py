"""The virtual links: each node's connections to the virtual broker, with vehicles' over a shared radio."""

from collections.abc import Callable
from dataclasses import dataclass, field

from broker import topics
from broker.codec import encoded_size
from broker.contract import Connect, Event, LinkDown, LinkUp, Received, Seconds, Send, Sent, Subscribe
from broker.messages import Gone
from broker.virtual import Delivery, Publication, VirtualBroker
from scenarios.channel import Channel
from scenarios.clock import Clock
from scenarios.journal import Journal
from scenarios.world import World

RUN = "virtual"
LAPSE: Seconds = 3.0
"""How long a broker takes to notice a silent client: one and a half keepalives of 2 s."""


@dataclass(eq=False)
class Link:
    node: str
    name: str
    by_radio: bool
    """A vehicle's link, which is named after the RSU whose channel it uses."""
    up: bool = True

    @property
    def client(self) -> str:
        return _client(self.node, self.name)


@dataclass(frozen=True)
class Frame:
    link: Link
    content: Send | Delivery | Event
    size: int = 0


@dataclass(frozen=True)
class Through:
    rsu: str


@dataclass(frozen=True)
class Lapsed:
    client: str


@dataclass
class NetworkState:
    broker: VirtualBroker = field(default_factory=VirtualBroker)
    links: dict[str, Link] = field(default_factory=dict)
    channels: dict[str, Channel] = field(default_factory=dict)
    bookings: dict[str, int] = field(default_factory=dict)
    """Of each channel's next `Through` and each cut client's `Lapsed`."""


class Network:
    def __init__(
        self,
        state: NetworkState,
        world: World,
        clock: Clock,
        journal: Journal,
        feed: Callable[[str, Event], None],
    ) -> None:
        self._state, self._world, self._clock, self._journal, self._feed = state, world, clock, journal, feed

    def connect(self, node: str, connect: Connect) -> None:
        link = Link(node, connect.link, by_radio=topics.role_of(node) == "vehicle")
        self._state.links[link.client] = link
        self._clock.cancel(self._state.bookings.pop(link.client, None))
        self._clock.after(0, Frame(link, LinkUp(link.name)))
        will = _publication(link, Send(link.name, connect.tell, Gone()))
        self._deliver(self._state.broker.connect(link.client, will, connect.keep_session))

    def disconnect(self, node: str, name: str) -> None:
        if link := self._take_down(node, name):
            self._deliver(self._state.broker.disconnect(link.client))

    def cut(self, node: str, name: str) -> None:
        """The link breaks. Its node knows at once, and the broker when the keepalive runs out."""
        if link := self._take_down(node, name):
            self._state.bookings[link.client] = self._clock.after(LAPSE, Lapsed(link.client))
            self._feed(node, LinkDown(name))

    def subscribe(self, node: str, subscribe: Subscribe) -> None:
        topic_filter = topics.topic(RUN, subscribe.link, subscribe.recipient, subscribe.sender)
        self._deliver(self._state.broker.subscribe(_client(node, subscribe.link), topic_filter))

    def send(self, node: str, send: Send) -> None:
        if link := self._state.links.get(_client(node, send.link)):
            self._carry(link, send)

    def happen(self, item: Frame | Through | Lapsed) -> None:
        match item:
            case Frame() if item.link.up:
                self._arrive(item)
            case Through(rsu):
                frame = self._state.channels[rsu].take(self._clock.now)
                self._rebook(rsu)
                self._arrive(frame)
            case Lapsed(client):
                del self._state.bookings[client]
                self._deliver(self._state.broker.lose(client))

    def _arrive(self, frame: Frame) -> None:
        link, broker = frame.link, self._state.broker
        match frame.content:
            case Send() as send:
                self._journal.bytes_up += frame.size
                self._deliver(broker.publish(_publication(link, send)))
                if send.paced:
                    self._feed(link.node, Sent(send))
            case Delivery(publication=publication) as delivery:
                self._journal.bytes_down += frame.size
                broker.acknowledge(delivery)
                self._feed(
                    link.node, Received(link.name, topics.sender_of(publication.topic), publication.message)
                )
            case event:
                self._feed(link.node, event)

    def _deliver(self, deliveries: list[Delivery]) -> None:
        for delivery in deliveries:
            if link := self._state.links.get(delivery.client):
                self._carry(link, delivery)

    def _carry(self, link: Link, content: Send | Delivery) -> None:
        if not link.by_radio:
            self._clock.after(0, Frame(link, content))
            return
        upward, now = isinstance(content, Send), self._clock.now
        size = encoded_size(content.message if isinstance(content, Send) else content.publication.message)
        if self._world.radio.is_ideal:
            self._clock.after(0, Frame(link, content, size))
            return
        if link.name not in self._state.channels:
            self._state.channels[link.name] = Channel()
        airtime = size / self._world.rate(link.node, link.name, now)
        self._state.channels[link.name].add(now, _flow(link, upward), airtime, Frame(link, content, size))
        self._rebook(link.name)

    def _take_down(self, node: str, name: str) -> Link | None:
        if link := self._state.links.pop(_client(node, name), None):
            link.up = False
            if channel := self._state.channels.get(name):
                for upward in (True, False):
                    channel.drop(self._clock.now, _flow(link, upward))
                self._rebook(name)
        return link

    def _rebook(self, rsu: str) -> None:
        self._clock.cancel(self._state.bookings.pop(rsu, None))
        if (wait := self._state.channels[rsu].wait()) is not None:
            self._state.bookings[rsu] = self._clock.after(wait, Through(rsu))


def _client(node: str, link: str) -> str:
    return f"{node} {link}"


def _flow(link: Link, upward: bool) -> str:
    return f"{link.node} {'up' if upward else 'down'}"


def _publication(link: Link, send: Send) -> Publication:
    return Publication(
        topics.topic(RUN, link.name, send.to, link.node), send.message, send.to == topics.EVERYONE
    )
