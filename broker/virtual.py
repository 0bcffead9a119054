"""An MQTT broker in process: topics, retained messages, wills and redelivery. It has no clock.

Each method returns the deliveries that it causes, and the driver decides when they arrive.
"""

from dataclasses import dataclass, field

from broker.messages import Gone, Message


@dataclass(frozen=True)
class Publication:
    topic: str
    message: Message
    retain: bool = False


@dataclass(frozen=True)
class Delivery:
    client: str
    number: int
    publication: Publication


@dataclass
class Session:
    keep: bool
    will: Publication | None = None
    online: bool = False
    filters: list[str] = field(default_factory=list)
    unacknowledged: dict[int, Publication] = field(default_factory=dict)


@dataclass
class VirtualBroker:
    sessions: dict[str, Session] = field(default_factory=dict)
    subscribers: dict[str, dict[str, None]] = field(default_factory=dict)
    """Clients by topic filter, in order of subscription."""
    shapes: list[tuple[str, ...]] = field(default_factory=list)
    """Where filters have their wildcards. There are few such shapes, so matching is a few lookups."""
    retained: dict[str, Publication] = field(default_factory=dict)
    numbered: int = 0

    def connect(self, client: str, will: Publication | None, keep_session: bool) -> list[Delivery]:
        """A connection that is taken over counts as lost."""
        deliveries = self.lose(client)
        if not keep_session:
            self._forget(client)
        session = self.sessions.setdefault(client, Session(keep_session))
        session.will, session.online = will, True
        return deliveries + [Delivery(client, *queued) for queued in session.unacknowledged.items()]

    def lose(self, client: str) -> list[Delivery]:
        """The connection ended without a goodbye, so its will is published."""
        session = self.sessions.get(client)
        if session is None or not session.online:
            return []
        session.online = False
        if not session.keep:
            self._forget(client)
        return self.publish(session.will) if session.will else []

    def disconnect(self, client: str) -> list[Delivery]:
        """The client leaves for good: it publishes its own will, and its session ends."""
        deliveries = self.lose(client)
        self._forget(client)
        return deliveries

    def subscribe(self, client: str, topic_filter: str) -> list[Delivery]:
        if client not in self.subscribers.setdefault(topic_filter, {}):
            self.subscribers[topic_filter][client] = None
            self.sessions[client].filters.append(topic_filter)
        shape = tuple(level if level in ("+", "#") else "" for level in topic_filter.split("/"))
        if shape not in self.shapes:
            self.shapes.append(shape)
        topics = self.retained if any(shape) else self.retained.keys() & {topic_filter}
        return [self._queue(client, self.retained[t]) for t in topics if _fit(t, shape) == topic_filter]

    def publish(self, publication: Publication) -> list[Delivery]:
        if publication.retain and isinstance(publication.message, Gone):
            self.retained.pop(publication.topic, None)
        elif publication.retain:
            self.retained[publication.topic] = publication
        clients: dict[str, None] = {}
        for shape in self.shapes:
            clients.update(self.subscribers.get(_fit(publication.topic, shape), ()))
        queued = [self._queue(client, publication) for client in clients]
        return [delivery for delivery in queued if self.sessions[delivery.client].online]

    def acknowledge(self, delivery: Delivery) -> None:
        self.sessions[delivery.client].unacknowledged.pop(delivery.number, None)

    def _queue(self, client: str, publication: Publication) -> Delivery:
        self.numbered += 1
        self.sessions[client].unacknowledged[self.numbered] = publication
        return Delivery(client, self.numbered, publication)

    def _forget(self, client: str) -> None:
        if session := self.sessions.pop(client, None):
            for topic_filter in session.filters:
                del self.subscribers[topic_filter][client]
                if not self.subscribers[topic_filter]:
                    del self.subscribers[topic_filter]


def _fit(topic: str, shape: tuple[str, ...]) -> str:
    """The one filter of this shape that matches `topic`, or "" if there is none."""
    if not any(shape):
        return topic
    levels = topic.split("/")
    if shape[-1] == "#":
        levels = [*levels[: len(shape) - 1], "#"]
    if len(levels) != len(shape):
        return ""
    return "/".join([wildcard or level for wildcard, level in zip(shape, levels, strict=True)])
