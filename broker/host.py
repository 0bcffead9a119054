"""The live driver: carries out one node's actions over MQTT, on the running event loop."""

import asyncio
import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from broker import codec, topics
from broker.bounds import MESSAGES_A_SECOND, Allowance, Backlog, Tally
from broker.contract import (
    Action,
    CancelTimer,
    Connect,
    Disconnect,
    Event,
    JobDone,
    Keep,
    LinkDown,
    LinkUp,
    Node,
    Persist,
    Received,
    Record,
    RunJob,
    Seconds,
    Send,
    Sent,
    SetTimer,
    Stopped,
    Subscribe,
    TimerFired,
)
from broker.courier import WINDOW
from broker.endpoint import Endpoint
from broker.errors import ProtocolError
from broker.messages import Answer, Ask, Beacon, Chunk, Gone, Message, Want
from broker.mqtt import Connection, Will
from broker.records import Entry, Refused

SENDER = re.compile(f"{topics.CLOUD}|{topics.HOLDER_PATTERN}")


class Shaper(Protocol):
    """Makes links as slow as a world's."""

    @property
    def latency(self) -> Callable[[str, str], Seconds]: ...

    @property
    def drop(self) -> Callable[[str, str], None]: ...

    def attaching(self, node: str) -> Seconds: ...

    def carry(
        self, node: str, link: str, upward: bool, topic: str, size: int, then: Callable[[], None]
    ) -> None: ...


@dataclass
class Services:
    """What the hosts of one process share."""

    run: str
    endpoint: Callable[[str, str], Endpoint]
    """For a node and its link."""
    clock: Callable[[], Seconds]
    record: Callable[[str, Seconds, Entry], None]
    persist: Callable[[str, bytes], None]
    fail: Callable[[BaseException], None]
    warn: Callable[[str, str], None]
    submit: Callable[[str, Any], "asyncio.Future[Any]"]
    speed: float = 1.0
    """How many of the clock's seconds pass in a real one."""
    shaper: Shaper | None = None
    keep: Callable[[Any], None] | None = None
    """Takes the standing of a node that keeps one."""
    bytes_sent: Counter[str] = field(default_factory=Counter)
    """Payload bytes by role, as are `bytes_received`."""
    bytes_received: Counter[str] = field(default_factory=Counter)
    connections: dict[tuple[str, str], tuple[Connection, asyncio.Task[None]]] = field(default_factory=dict)
    """The last of each node and link, while it is open or still closing."""

    def later(self, delay: Seconds, call: Callable[[], object]) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(delay / self.speed, call)

    async def close(self, patience: float) -> None:
        for connection, _ in self.connections.values():
            connection.close()
        if self.connections:
            await asyncio.wait([task for _, task in self.connections.values()], timeout=patience)


class Host:
    def __init__(self, address: str, node: Node, services: Services) -> None:
        self._address, self._node, self._services = address, node, services
        self._wanted: dict[str, Connect] = {}
        self._links: dict[str, Connection] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._up: set[str] = set()
        self._severed: set[str] = set()
        self.hears: set[str] = set()
        """The links on which the tier above has a beacon."""
        self._stopped = False
        self._allowance = Allowance(MESSAGES_A_SECOND * max(services.speed, 1))
        self._backlogs: defaultdict[tuple[str, bool], Backlog] = defaultdict(Backlog)
        """By link, and whether upward."""
        self._refusals = Tally(self._record)

    @property
    def links(self) -> list[str]:
        return list(self._links)

    @property
    def wants_links(self) -> bool:
        return bool(self._links)

    @property
    def online(self) -> bool:
        return bool(self._up)

    def feed(self, event: Event) -> None:
        if self._stopped:
            return
        try:
            for action in self._node.handle(event, self._services.clock()):
                self._perform(action)
        except (Exception, KeyboardInterrupt) as error:
            self._services.fail(error)

    def stop(self) -> None:
        self.feed(Stopped())
        self._stopped = True
        self._refusals.close()
        for timer in self._timers.values():
            timer.cancel()
        for link in self.links:
            self._let_go(link).close()

    def cut(self, link: str, lapse: Seconds, until_mended: bool = False) -> None:
        """The world breaks the link. The node knows at once, and its peer after `lapse`."""
        if until_mended:
            self._severed.add(link)
        if link in self._links:
            was_up = link in self._up
            self._services.later(lapse, self._let_go(link).close)
            if was_up:
                self.feed(LinkDown(link))

    def mend(self, link: str) -> None:
        self._severed.discard(link)
        self._perform(self._wanted[link])

    def _perform(self, action: Action) -> None:
        services = self._services
        match action:
            case Send(link) if link in self._up:
                self._send(action)
            case SetTimer(name, delay):
                self._perform(CancelTimer(name))
                self._timers[name] = services.later(delay, partial(self._fire, name))
            case CancelTimer(name) if name in self._timers:
                self._timers.pop(name).cancel()
            case Connect(link):
                self._wanted[link] = action
                if link not in self._severed:
                    self._connect(action)
            case Disconnect(link) if link in self._links:
                self._let_go(link).close()
            case Subscribe(link, recipient, sender):
                self._links[link].subscribe(topics.topic(services.run, link, recipient, sender))
            case RunJob(job):
                services.submit(self._address, job).add_done_callback(partial(self._job_done, job))
            case Record(Refused() as refused):
                self._refusals.add(refused)
            case Record(entry):
                self._record(entry)
            case Persist(name, data):
                services.persist(name, data)
            case Keep(standing) if services.keep:
                services.keep(standing)

    def _record(self, entry: Entry) -> None:
        self._services.record(self._address, self._services.clock(), entry)

    def _send(self, send: Send) -> None:
        services, link, connection = self._services, send.link, self._links[send.link]
        topic, payload = self._topic(link, send.to), codec.encode(send.message)
        sent = partial(self._if_current, link, connection, partial(self.feed, Sent(send)))
        if not (release := self._backlogs[link, True].add(send.to, len(topic) + len(payload))):
            self._refusals.add(Refused("flood", send.to, "too much already waits to go to it"))
            if send.paced:
                services.later(0, sent)  # As if it were lost on the way, which the courier mends.
            return
        self._allowance.expect(send.to, _invited_by(send.message))

        def publish() -> None:
            services.bytes_sent[topics.role_of(self._address)] += len(payload)
            connection.publish(topic, payload, send.to == topics.EVERYONE, acknowledged)

        def acknowledged() -> None:
            release()
            if send.paced:
                latency = services.shaper.latency(self._address, link) if services.shaper else 0
                services.later(latency, sent) if latency else sent()

        self._carry(link, True, topic, len(payload), publish)

    def _carry(self, link: str, upward: bool, topic: str, size: int, then: Callable[[], None]) -> None:
        if shaper := self._services.shaper:
            arrive = partial(self._if_current, link, self._links[link], then)
            shaper.carry(self._address, link, upward, topic, size, arrive)
        else:
            then()

    def _if_current(self, link: str, connection: Connection, call: Callable[[], None]) -> None:
        if self._links.get(link) is connection:
            call()

    def _let_go(self, link: str) -> Connection:
        self._forget(link)
        return self._links.pop(link)

    def _forget(self, link: str) -> None:
        self._up.discard(link)
        self.hears.discard(link)
        for upward in (True, False):
            self._backlogs.pop((link, upward), None)
        if shaper := self._services.shaper:
            shaper.drop(self._address, link)

    def _topic(self, link: str, to: str) -> str:
        return topics.topic(self._services.run, link, to, self._address)

    def _connect(self, connect: Connect) -> None:
        services, link = self._services, connect.link
        endpoint, key = services.endpoint(self._address, link), (self._address, link)

        def while_current(call: Callable[..., None]) -> Callable[..., None]:
            return lambda *more: self._if_current(link, connection, partial(call, link, *more))

        connection = self._links[link] = Connection(
            [endpoint],
            # MQTT 3.1.1 promises no more than 23 letters and digits.
            hashlib.sha256(f"{services.run} {self._address} {link}".encode() + endpoint.secret).hexdigest()[
                :23
            ],
            Will(self._topic(link, connect.tell), retain=connect.tell == topics.EVERYONE),
            connect.keep_session,
            on_up=while_current(self._link_up),
            on_down=while_current(self._link_down),
            on_message=while_current(self._receive),
            on_trouble=partial(services.warn, self._address),
        )
        previous = services.connections.get(key)

        async def run() -> None:
            try:
                if previous:
                    previous[0].close()
                    await previous[1]  # Or its farewell could arrive after the new connection's greeting.
                if services.shaper and (delay := services.shaper.attaching(self._address)):
                    await asyncio.sleep(delay / services.speed)
                await connection.run()
            except Exception as error:
                services.fail(error)
            if services.connections[key][0] is connection:
                del services.connections[key]

        services.connections[key] = connection, asyncio.ensure_future(run())

    def _link_up(self, link: str) -> None:
        self._up.add(link)
        self.feed(LinkUp(link))

    def _link_down(self, link: str) -> None:
        self._forget(link)
        self.feed(LinkDown(link))

    def _receive(self, link: str, topic: str, payload: bytes) -> None:
        """What is refused takes no airtime, and is never held."""
        sender, size = topics.sender_of(topic), len(payload)
        try:
            message = self._allowance.read(sender, payload, codec.decode)
            # An answer to "all" would be retained in place of a beacon.
            if not SENDER.fullmatch(sender):
                raise ProtocolError("no node has such an address", "stranger")
            if not (release := self._backlogs[link, False].add(sender, len(topic) + size)):
                raise ProtocolError("more than its link can carry", "flood")
        except ProtocolError as error:
            self._refusals.add(Refused(error.reason, sender, str(error)))
            return

        def deliver() -> None:
            release()
            self._services.bytes_received[topics.role_of(self._address)] += size
            if isinstance(message, Beacon | Gone):
                (self.hears.add if isinstance(message, Beacon) else self.hears.discard)(link)
            self.feed(Received(link, sender, message))

        self._carry(link, False, topic, size, deliver)

    def _fire(self, name: str) -> None:
        del self._timers[name]
        self.feed(TimerFired(name))

    def _job_done(self, job: Any, future: asyncio.Future[Any]) -> None:
        if future.cancelled():
            return
        if error := future.exception():
            self._services.fail(error)
        else:
            self.feed(JobDone(job, future.result()))


def _invited_by(message: Message) -> int:
    """How many messages an honest peer may send because of this one, however fast the two are."""
    match message:
        case Want():
            return WINDOW + 1
        case Chunk() | Ask() | Answer(refusal=""):
            return 1
    return 0
