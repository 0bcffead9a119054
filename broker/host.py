"""The live driver: carries out one node's actions over MQTT, on the running event loop."""

import asyncio
import hashlib
import logging
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from broker import codec, topics
from broker.contract import (
    Action,
    CancelTimer,
    Connect,
    Disconnect,
    Event,
    JobDone,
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
from broker.endpoint import Endpoint
from broker.errors import ProtocolError
from broker.mqtt import Connection, Will
from broker.records import Entry

log = logging.getLogger("roadfed.mqtt")


@dataclass
class Services:
    """What the hosts of one process share."""

    run: str
    endpoint: Endpoint
    clock: Callable[[], Seconds]
    submit: Callable[[Any], Future[Any]]
    record: Callable[[str, Seconds, Entry], None]
    persist: Callable[[str, bytes], None]
    fail: Callable[[BaseException], None]
    bytes_sent: Counter[str] = field(default_factory=Counter)
    """Payload bytes by role, as are `bytes_received`."""
    bytes_received: Counter[str] = field(default_factory=Counter)
    connections: set[asyncio.Task[None]] = field(default_factory=set)
    """Open or still closing. Whoever stops the hosts waits for these."""


class Host:
    def __init__(self, address: str, node: Node, services: Services) -> None:
        self._address, self._node, self._services = address, node, services
        self._links: dict[str, Connection] = {}
        self._last_use: dict[str, asyncio.Task[None]] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._up: set[str] = set()
        self._stopped = False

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
        for timer in self._timers.values():
            timer.cancel()
        for connection in self._links.values():
            connection.close()

    def _perform(self, action: Action) -> None:
        services = self._services
        match action:
            case Send(link, to, message, paced) if link in self._up:
                payload = codec.encode(message)
                services.bytes_sent[topics.role_of(self._address)] += len(payload)
                on_sent = partial(self.feed, Sent(action)) if paced else None
                self._links[link].publish(self._topic(link, to), payload, to == topics.EVERYONE, on_sent)
            case SetTimer(name, delay):
                self._perform(CancelTimer(name))
                self._timers[name] = asyncio.get_running_loop().call_later(delay, self._fire, name)
            case CancelTimer(name) if name in self._timers:
                self._timers.pop(name).cancel()
            case Connect():
                self._connect(action)
            case Disconnect(link) if link in self._links:
                self._up.discard(link)
                self._links.pop(link).close()
            case Subscribe(link, recipient, sender):
                self._links[link].subscribe(topics.topic(services.run, link, recipient, sender))
            case RunJob(job):
                asyncio.wrap_future(services.submit(job)).add_done_callback(partial(self._job_done, job))
            case Record(entry):
                services.record(self._address, services.clock(), entry)
            case Persist(name, data):
                services.persist(name, data)

    def _topic(self, link: str, to: str) -> str:
        return topics.topic(self._services.run, link, to, self._address)

    def _connect(self, connect: Connect) -> None:
        link = connect.link
        # MQTT 3.1.1 promises no more than 23 letters and digits.
        identifier = hashlib.sha256(f"{self._services.run} {self._address} {link}".encode()).hexdigest()[:23]
        connection = self._links[link] = Connection(
            self._services.endpoint,
            identifier,
            Will(self._topic(link, connect.tell), retain=connect.tell == topics.EVERYONE),
            connect.keep_session,
            on_up=partial(self._link_changed, LinkUp(link)),
            on_down=partial(self._link_changed, LinkDown(link)),
            on_message=partial(self._receive, link),
        )
        previous = self._last_use.get(link)

        async def run() -> None:
            try:
                if previous:
                    await previous  # Or its farewell could arrive after the new connection's greeting.
                await connection.run()
            except Exception as error:
                self._services.fail(error)

        task = self._last_use[link] = asyncio.ensure_future(run())
        self._services.connections.add(task)
        task.add_done_callback(self._services.connections.discard)

    def _link_changed(self, event: LinkUp | LinkDown) -> None:
        (self._up.add if isinstance(event, LinkUp) else self._up.discard)(event.link)
        self.feed(event)

    def _receive(self, link: str, topic: str, payload: bytes) -> None:
        self._services.bytes_received[topics.role_of(self._address)] += len(payload)
        try:
            message = codec.decode(payload)
        except ProtocolError as error:
            log.warning("%s refused a message on %r: %s", self._address, topic, error)
        else:
            self.feed(Received(link, topics.sender_of(topic), message))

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
