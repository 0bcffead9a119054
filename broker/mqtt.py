"""One MQTT connection on aiomqtt, kept up until it is closed."""

import asyncio
import contextlib
import dataclasses
import logging
import math
import secrets
import socket
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

import aiomqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from broker.endpoint import Endpoint
from broker.errors import BrokerError

KEEPALIVE = 30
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


def client_for(
    endpoint: Endpoint, identifier: str, will: Will | None = None, keep_session: bool = False
) -> aiomqtt.Client:
    session: dict[str, Any] = {"protocol": aiomqtt.ProtocolVersion.V311, "clean_session": not keep_session}
    if endpoint.versions[0] == "5":
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.SessionExpiryInterval = SESSION_EXPIRY if keep_session else 0
        session = {
            "protocol": aiomqtt.ProtocolVersion.V5,
            "clean_start": not keep_session,
            "properties": properties,
        }
    return aiomqtt.Client(
        endpoint.host,
        endpoint.port,
        username=endpoint.username,
        password=endpoint.password,
        tls_context=endpoint.tls,
        identifier=identifier,
        will=aiomqtt.Will(will.topic, b"", qos=1, retain=will.retain) if will else None,
        keepalive=KEEPALIVE,
        timeout=TIMEOUT,
        logger=_library_log,
        # Without this, each small request and reply waits 40 ms for a delayed ACK.
        socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        **session,
    )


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
    raise BrokerError(f"Cannot use the broker at {endpoint}: {problems[-1]}. {_advice(problems[-1])}")


def _advice(problem: str) -> str:
    if "CERTIFICATE" in problem.upper():
        return "Name the broker's CA with ?ca=FILE, and use the host name that its certificate has."
    if "authorized" in problem or "password" in problem:
        return "Give mqtt://user@host, with the password in ROADFED_BROKER_PASSWORD."
    return (
        "Check the host and port, and whether it wants TLS (mqtts://) or a client certificate (?cert=&key=)."
    )


class Connection:
    """Reconnects for as long as it is open. Calls made while it is down are dropped."""

    def __init__(
        self,
        endpoint: Endpoint,
        identifier: str,
        will: Will,
        keep_session: bool,
        on_up: Callable[[], None],
        on_down: Callable[[], None],
        on_message: Callable[[str, bytes], None],
    ) -> None:
        self._endpoint, self._identifier, self._will, self._keep_session = (
            endpoint,
            identifier,
            will,
            keep_session,
        )
        self._on_up, self._on_down, self._on_message = on_up, on_down, on_message
        self._client: aiomqtt.Client | None = None
        self._calls: set[asyncio.Task[None]] = set()
        self._closing = asyncio.Event()

    async def run(self) -> None:
        """Returns after `close`. It is never cancelled: aiomqtt leaks the socket of a cancelled connect."""
        retry = FIRST_RETRY
        while not self._closing.is_set():
            try:
                async with client_for(
                    self._endpoint, self._identifier, self._will, self._keep_session
                ) as client:
                    retry = FIRST_RETRY
                    await self._serve(client)
                if self._keep_session:
                    async with client_for(self._endpoint, self._identifier):
                        pass  # Connecting afresh is the only way to end a session in MQTT 3.1.1.
            except aiomqtt.MqttError as error:
                log.debug("%s: %s", self._identifier, error)
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._closing.wait(), retry)
                retry = min(2 * retry, LONGEST_RETRY)

    def close(self) -> None:
        self._client = None
        self._closing.set()

    def subscribe(self, topic_filter: str) -> None:
        if self._client:
            self._call(self._client.subscribe(topic_filter, qos=1, timeout=math.inf), None)

    def publish(
        self, topic: str, payload: bytes, retain: bool, on_sent: Callable[[], None] | None = None
    ) -> None:
        # No timeout: a chunk on a slow link takes what it takes, and the keepalive finds a dead one.
        if self._client:
            self._call(self._client.publish(topic, payload, qos=1, retain=retain, timeout=math.inf), on_sent)

    def _call(self, call: Coroutine[Any, Any, Any], then: Callable[[], None] | None) -> None:
        """Tasks start in the order they were made, so packets leave in order without waiting for replies."""

        def finished(task: asyncio.Task[None]) -> None:
            self._calls.discard(task)
            if not task.cancelled() and task.exception() is None and then and self._client:
                then()

        task = asyncio.ensure_future(call)
        self._calls.add(task)
        task.add_done_callback(finished)

    async def _serve(self, client: aiomqtt.Client) -> None:
        listening, closing = (
            asyncio.ensure_future(self._listen(client)),
            asyncio.ensure_future(self._closing.wait()),
        )
        try:
            if not self._closing.is_set():
                self._client = client
                self._on_up()
            await asyncio.wait((listening, closing), return_when=asyncio.FIRST_COMPLETED)
            if listening.done():
                self._client = None
                if not self._closing.is_set():
                    self._on_down()
                listening.result()
            # A broker drops the will of a client that says goodbye, so it is published by hand.
            await client.publish(
                self._will.topic, b"", qos=1, retain=self._will.retain, timeout=GOODBYE_TIMEOUT
            )
        finally:
            tasks = (listening, closing, *self._calls)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _listen(self, client: aiomqtt.Client) -> None:
        async for message in client.messages:
            if self._client:
                self._on_message(message.topic.value, message.payload)
