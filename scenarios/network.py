"""The virtual links: each node's connections to the virtual broker."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from broker import topics
from broker.codec import encoded_size
from broker.contract import Connect, Event, LinkDown, LinkUp, Received, Seconds, Send, Sent, Subscribe
from broker.errors import ProtocolError
from broker.messages import Gone, Message
from broker.records import Refused
from broker.virtual import Delivery, Publication, VirtualBroker
from scenarios.clock import Clock
from scenarios.faults.messages import Mishaps
from scenarios.faults.settings import FaultSettings
from scenarios.medium import Medium, MediumState, Rerate, Through
from scenarios.scribe import Scribe
from scenarios.world import World

RUN = "virtual-time"
"""As long as a live run's name, because topics take airtime."""
LAPSE: Seconds = 3.0
"""How long a broker takes to notice a silent client: one and a half keepalives of 2 s."""
BROKER = "broker"
Part: TypeAlias = tuple[str, str]
"""What can fail: a node and a link of its, or `BROKER` for the broker beside it, or "" for itself."""


def parts_of(node: str, link: str) -> tuple[Part, Part]:
    """What a link needs besides its node: itself, and a broker."""
    owner = topics.CLOUD if link == topics.BACKHAUL else node if link == topics.ROAD else link
    return (node, link), (owner, BROKER)


@dataclass(eq=False)
class Link:
    node: str
    name: str
    by_radio: bool
    """A vehicle's link, which is named after the RSU whose channel it uses."""
    connected: bool = False
    ended: bool = False

    @property
    def client(self) -> str:
        return _client(self.node, self.name)


@dataclass(frozen=True)
class Frame:
    link: Link
    content: Connect | Publication | Delivery | Sent
    size: int = 0
    send: Send | None = None
    """One that is to be answered with `Sent`."""


@dataclass(frozen=True)
class Lapsed:
    client: str


@dataclass(frozen=True)
class Straggler:
    """A message that a fault has held up. It may outlast the connection that it came on."""

    node: str
    received: Received


@dataclass
class NetworkState:
    broker: VirtualBroker = field(default_factory=VirtualBroker)
    medium: MediumState = field(default_factory=MediumState)
    links: dict[str, Link] = field(default_factory=dict)
    lapses: dict[str, int] = field(default_factory=dict)
    """The booking of each cut client's `Lapsed`."""
    mishaps: Mishaps | None = None


class Network:
    def __init__(
        self,
        state: NetworkState,
        world: World,
        clock: Clock,
        scribe: Scribe,
        feed: Callable[[str, Event], None],
        faults: FaultSettings,
    ) -> None:
        self._state, self._world, self._clock, self._feed = state, world, clock, feed
        self._scribe, self._journal, self._faults = scribe, scribe.journal, faults
        self._medium = Medium(state.medium, world, clock)

    def connect(self, node: str, connect: Connect) -> None:
        link = Link(node, connect.link, by_radio=topics.role_of(node) == "vehicle")
        self._state.links[link.client] = link
        # TCP's handshake and MQTT's take a round trip each.
        delay = self._world.radio.handover if link.by_radio else 4 * self._medium.latency(node, link.name)
        self._clock.after(delay, Frame(link, connect))

    def disconnect(self, node: str, name: str) -> None:
        if link := self._take_down(node, name):
            self._deliver(self._state.broker.disconnect(link.client))

    def cut(self, node: str, name: str) -> None:
        """The link breaks. Its node knows at once, and the broker when the keepalive runs out."""
        if link := self._take_down(node, name):
            self._state.lapses[link.client] = self._clock.after(LAPSE, Lapsed(link.client))
            self._feed(node, LinkDown(name))

    def has_link(self, node: str, name: str) -> bool:
        return _client(node, name) in self._state.links

    def wipe(self, broker: Part) -> None:
        """A broker whose links are cut has crashed. It sends no wills, and forgets all that it had."""
        state, owner = self._state, broker[0]
        for client in [own for own in state.broker.sessions if broker in parts_of(*own.split(" "))]:
            self._clock.cancel(state.lapses.pop(client, None))
            state.broker.sessions[client].will = None
            state.broker.disconnect(client)
        link = topics.BACKHAUL if owner == topics.CLOUD else topics.ROAD
        state.broker.retained.pop(topics.topic(RUN, link, topics.EVERYONE, owner), None)

    def subscribe(self, node: str, subscribe: Subscribe) -> None:
        topic_filter = topics.topic(RUN, subscribe.link, subscribe.recipient, subscribe.sender)
        self._deliver(self._state.broker.subscribe(_client(node, subscribe.link), topic_filter))

    def send(self, node: str, send: Send) -> None:
        if (link := self._state.links.get(_client(node, send.link))) and link.connected:
            self._carry(link, _publication(link, send), send if send.paced else None)

    def happen(self, item: Frame | Through | Rerate | Lapsed | Straggler) -> None:
        match item:
            case Frame():
                if not item.link.ended:
                    self._arrive(item)
            case Straggler(node, received):
                if (link := self._state.links.get(_client(node, received.link))) and link.connected:
                    self._feed(node, received)
            case Lapsed(client):
                del self._state.lapses[client]
                self._deliver(self._state.broker.lose(client))
            case _:
                self._medium.happen(item)

    def _arrive(self, frame: Frame) -> None:
        link, broker = frame.link, self._state.broker
        match frame.content:
            case Publication() as publication:
                self._journal.bytes_up += frame.size * link.by_radio
                self._deliver(broker.publish(publication))
                if frame.send:
                    self._acknowledge(Frame(link, Sent(frame.send)))
            case Delivery(publication=publication) as delivery:
                self._journal.bytes_down += frame.size * link.by_radio
                broker.acknowledge(delivery)
                self._hand_over(link, topics.sender_of(publication.topic), publication.message)
            case Connect(name, tell, keep_session):
                self._clock.cancel(self._state.lapses.pop(link.client, None))
                queued = broker.connect(
                    link.client, _publication(link, Send(name, tell, Gone())), keep_session
                )
                link.connected = True
                self._deliver(queued)
                self._feed(link.node, LinkUp(name))
            case sent:
                self._feed(link.node, sent)

    def _hand_over(self, link: Link, sender: str, message: Message) -> None:
        if not (mishaps := self._state.mishaps):
            self._feed(link.node, Received(link.name, sender, message))
            return
        now = self._clock.now
        try:
            received = Received(link.name, sender, mishaps.damaged(self._faults, message, now))
        except ProtocolError as error:
            self._scribe.record(link.node, now, Refused(error.reason, sender, str(error)))
            return
        for delay in mishaps.delays(self._faults, link.client, now):
            if delay:
                self._clock.after(delay, Straggler(link.node, received))
            else:
                self._feed(link.node, received)

    def _acknowledge(self, puback: Frame) -> None:
        node, name = puback.link.node, puback.link.name
        if self._world.radio.measured:
            # It waits behind whatever the broker is already sending on that connection.
            self._medium.carry(node, name, False, "", 0, puback)
        else:
            self._clock.after(self._medium.latency(node, name), puback)

    def _deliver(self, deliveries: list[Delivery]) -> None:
        for delivery in deliveries:
            if (link := self._state.links.get(delivery.client)) and link.connected:
                self._carry(link, delivery)

    def _carry(self, link: Link, content: Publication | Delivery, send: Send | None = None) -> None:
        publication = content.publication if isinstance(content, Delivery) else content
        is_measured = link.by_radio or self._medium.delays(link.node, link.name)
        size = encoded_size(publication.message) if is_measured else 0
        frame = Frame(link, content, size, send)
        self._medium.carry(link.node, link.name, content is publication, publication.topic, size, frame)

    def _take_down(self, node: str, name: str) -> Link | None:
        """The link, if it had got as far as the broker."""
        if link := self._state.links.pop(_client(node, name), None):
            link.ended = True
            self._medium.drop(node, name)
        return link if link and link.connected else None


def _client(node: str, link: str) -> str:
    return f"{node} {link}"


def _publication(link: Link, send: Send) -> Publication:
    return Publication(
        topics.topic(RUN, link.name, send.to, link.node), send.message, send.to == topics.EVERYONE
    )
