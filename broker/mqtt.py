"""One MQTT connection on aiomqtt, kept up until it is closed."""

import asyncio
import contextlib
import dataclasses
import functools
import itertools
import logging
import secrets
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import aiomqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from broker.bounds import Backlog
from broker.diagnosis import HUNG_UP, diagnose
from broker.endpoint import MAX_PACKET_BYTES, MOST_IN_FLIGHT, Endpoint
from broker.errors import BrokerError

SESSION_EXPIRY = 300
TIMEOUT = 10.0
GOODBYE_TIMEOUT = 2.0
FIRST_RETRY, LONGEST_RETRY = 0.05, 2.0

log = logging.getLogger("roadfed.mqtt")
# The library reports each lost connection as an error. Here that is routine, and `on_down` tells of it.
_library_log = logging.getLogger("roadfed.mqtt.library")
_library_log.setLevel(logging.CRITICAL)


@dataclass(frozen=True)
class Will:
    """An empty message on `topic`."""

    topic: str
    retain: bool


class Client(aiomqtt.Client):
    """aiomqtt takes a refused publish for a sent one, and does not notice a broker that hangs up early.

    It also spends a task and several turns of the loop on each message, which the methods here spare.
    """

    on_refused: Callable[[str], None] | None = None
    _deliver: Callable[[str, bytes], None] | None = None

    @functools.cached_property
    def _unacknowledged(self) -> dict[int, Callable[[], None]]:
        return {}

    def send(self, topic: str, payload: bytes, retain: bool, on_sent: Callable[[], None] | None) -> None:
        number = self._client.publish(topic, payload, qos=1, retain=retain).mid
        if on_sent:
            self._unacknowledged[number] = on_sent

    def deliver_to(self, call: Callable[[str, bytes], None]) -> None:
        """First what a kept session has already brought."""
        while not self._queue.empty():
            message = self._queue.get_nowait()
            call(message.topic.value, message.payload)
        self._deliver = call

    def listen_to(self, topic_filter: str) -> None:
        """In order with what is sent, so that no answer can come before the subscription."""
        self._client.subscribe(topic_filter, qos=1)

    def _on_subscribe(self, client: Any, userdata: Any, mid: int, *more: Any, **named: Any) -> None:
        if mid in self._pending_subscribes:
            super()._on_subscribe(client, userdata, mid, *more, **named)

    def _on_message(self, client: Any, userdata: Any, message: Any) -> None:
        if self._deliver:
            self._loop.call_soon(self._deliver, message.topic, message.payload)
        else:
            super()._on_message(client, userdata, message)

    def _on_publish(self, client: Any, userdata: Any, mid: int, reason_code: Any, properties: Any) -> None:
        if reason_code.is_failure and self.on_refused:
            self.on_refused(str(reason_code))
        if on_sent := self._unacknowledged.pop(mid, None):
            self._loop.call_soon(on_sent)
        super()._on_publish(client, userdata, mid, reason_code, properties)

    def _on_socket_register_write(self, client: Any, userdata: Any, sock: Any) -> None:
        """Most packets leave at the first try, and need no watch on the socket."""

        def write() -> None:
            if client.socket() is sock:
                client.loop_write()
                if client.socket() is sock and client.want_write():
                    super(Client, self)._on_socket_register_write(client, userdata, sock)

        if self._connected.done():
            self._loop.call_soon(write)
        else:  # On the thread that connects.
            super()._on_socket_register_write(client, userdata, sock)

    def _on_disconnect(self, *arguments: Any, **more: Any) -> None:
        if not self._connected.done():
            self._connected.set_exception(aiomqtt.MqttError(HUNG_UP))
        super()._on_disconnect(*arguments, **more)


def client_for(
    endpoint: Endpoint, identifier: str, will: Will | None = None, keep_session: bool = False
) -> Client:
    session: dict[str, Any] = {"protocol": aiomqtt.ProtocolVersion.V311, "clean_session": not keep_session}
    if endpoint.versions[0] == "5":
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.SessionExpiryInterval = SESSION_EXPIRY if keep_session else 0
        properties.MaximumPacketSize = MAX_PACKET_BYTES
        # Mosquitto 2.0 loses a place for each packet that it discards as too large, and has 20 by default.
        properties.ReceiveMaximum = MOST_IN_FLIGHT
        session = {
            "protocol": aiomqtt.ProtocolVersion.V5,
            "clean_start": not keep_session,
            "properties": properties,
        }
    return Client(
        endpoint.host,
        endpoint.port,
        username=endpoint.username,
        password=endpoint.password,
        tls_context=endpoint.tls,
        identifier=identifier,
        will=aiomqtt.Will(will.topic, b"", qos=1, retain=will.retain) if will else None,
        keepalive=endpoint.keepalive,
        timeout=TIMEOUT,
        logger=_library_log,
        # Without this, each small request and reply waits 40 ms for a delayed ACK.
        socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        **session,
    )


async def quietly(work: Any) -> Any:
    """aiomqtt leaves the errors of a lost connection to the event loop, which would print each one."""
    asyncio.get_running_loop().set_exception_handler(lambda _, context: log.debug("%s", context))
    return await work


async def probe(endpoint: Endpoint, topic: str) -> Endpoint:
    """Prove that a message gets through, and settle the MQTT version.

    A broker acknowledges a publish that its ACL forbids, so only a round trip shows that a run can work.
    """
    problems = []
    for version in endpoint.versions:
        settled = dataclasses.replace(endpoint, versions=(version,))
        try:
            async with client_for(settled, secrets.token_hex(8)) as client:
                await client.subscribe(topic, qos=1)
                await client.publish(topic, b"", qos=1)
                await asyncio.wait_for(anext(client.messages), TIMEOUT / 2)
            return settled
        except asyncio.TimeoutError:
            raise BrokerError(
                f"The broker at {endpoint} passes no messages. "
                "Its ACL must let this user read and write roadfed/#."
            ) from None
        except aiomqtt.MqttError as error:
            problems.append(str(error))
    raise BrokerError(diagnose(endpoint, problems[-1]))


class Connection:
    """Reconnects while it is open, to each endpoint in turn. Calls made while it is down are dropped."""

    def __init__(
        self,
        endpoints: Sequence[Endpoint],
        identifier: str,
        will: Will | None,
        keep_session: bool,
        on_up: Callable[[], None],
        on_down: Callable[[], None],
        on_message: Callable[[str, bytes], None],
        on_trouble: Callable[[str], None],
    ) -> None:
        self._endpoints, self._identifier, self._will = endpoints, identifier, will
        self._keep_session, self._on_trouble = keep_session, on_trouble
        self._on_up, self._on_down, self._on_message = on_up, on_down, on_message
        self._client: Client | None = None
        self._closing, self._backlog = asyncio.Event(), Backlog()

    async def run(self) -> None:
        """Returns after `close`. It is never cancelled: aiomqtt leaks the socket of a cancelled connect."""
        retry, problems = FIRST_RETRY, dict[str, str]()
        for endpoint in itertools.takewhile(
            lambda _: not self._closing.is_set(), itertools.cycle(self._endpoints)
        ):
            got_in, client = False, client_for(endpoint, self._identifier, self._will, self._keep_session)
            client.on_refused = functools.partial(self._refused, endpoint)
            try:
                async with client:
                    got_in, retry, problems = True, FIRST_RETRY, {}
                    await self._serve(client)
                if self._keep_session:
                    async with client_for(endpoint, self._identifier):
                        pass  # Connecting afresh is the only way to end a session in MQTT 3.1.1.
            except aiomqtt.MqttError as error:
                log.debug("%s: %s", self._identifier, error)
                if not (got_in or self._closing.is_set() or problems.get(str(endpoint)) == str(error)):
                    problems[str(endpoint)] = str(error)
                    self._on_trouble(await asyncio.to_thread(diagnose, endpoint, str(error)))
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._closing.wait(), retry / len(self._endpoints))
                retry = min(2 * retry, LONGEST_RETRY)

    def _refused(self, endpoint: Endpoint, reason: str) -> None:
        self._on_trouble(
            f"The broker at {endpoint} refused a message ({reason}). "
            "Its ACL must let this identity write its own topics under roadfed/."
        )

    def close(self) -> None:
        self._client = None
        self._closing.set()

    def subscribe(self, topic_filter: str) -> None:
        if self._client:
            self._client.listen_to(topic_filter)

    def publish(
        self, topic: str, payload: bytes, retain: bool, on_sent: Callable[[], None] | None = None
    ) -> None:
        # No timeout: a chunk on a slow link takes what it takes, and the keepalive finds a dead one.
        if self._client:
            then = on_sent and functools.partial(self._while_up, self._client, on_sent)
            self._client.send(topic, payload, retain, then)

    def publish_if_room(self, topic: str, payload: bytes) -> None:
        """For what will be said again anyway, and so must not pile up before a slow broker."""
        if self._client and (release := self._backlog.add(topic, len(payload))):
            self.publish(topic, payload, False, release)

    def _while_up(self, client: Client, call: Callable[..., None], *arguments: Any) -> None:
        if self._client is client:
            call(*arguments)

    async def _serve(self, client: Client) -> None:
        listening, closing = (
            asyncio.ensure_future(self._listen(client)),
            asyncio.ensure_future(self._closing.wait()),
        )
        try:
            if not self._closing.is_set():
                self._client, self._backlog = client, Backlog()
                self._on_up()
                client.deliver_to(functools.partial(self._while_up, client, self._on_message))
            await asyncio.wait((listening, closing), return_when=asyncio.FIRST_COMPLETED)
            if listening.done():
                self._client = None
                if not self._closing.is_set():
                    self._on_down()
                listening.result()
            # A broker drops the will of a client that says goodbye, so it is published by hand.
            if will := self._will:
                await client.publish(will.topic, b"", qos=1, retain=will.retain, timeout=GOODBYE_TIMEOUT)
        finally:
            tasks = listening, closing
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _listen(self, client: Client) -> None:
        """Messages bypass the queue, so this only raises when the connection is lost."""
        await anext(client.messages)
