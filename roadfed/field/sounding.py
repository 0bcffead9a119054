"""Measuring the link to a broker, with the MQTT client that the nodes use."""

import asyncio
import contextlib
import itertools
import math
import secrets
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import aiomqtt
import numpy as np

from broker.contract import Seconds
from broker.endpoint import Endpoint
from broker.errors import BrokerError
from broker.mqtt import Will, client_for, probe
from roadfed.field.stopwatch import rounded
from vehicle_obu.calibrated import Link

SMALLEST, LARGEST = 4 * 1024, 256 * 1024
"""Messages are as large as a run's chunks can be by default, so they bear the same share of headers."""
WIDEST_WINDOW = 16
"""Mosquitto allows 20 messages in flight unless told otherwise."""
PINGS = 9
FEWEST = 8
"""Messages in a probe, however slow the link."""
PATIENCE: Seconds = 60.0

Passage: TypeAlias = Callable[[], Awaitable[object]]
"""One message's way over the link."""


class Line:
    """A connection, with a topic for each way of using it."""

    def __init__(self, client: aiomqtt.Client, topics: Sequence[str]) -> None:
        self._client = client
        self._nowhere, self._mirror, self._shelf = topics
        self._arrivals = asyncio.Lock()
        self._payload = b""

    async def open(self) -> None:
        await self._client.subscribe(self._mirror, qos=1)

    def load(self, size: int) -> None:
        # Random, in case the link compresses.
        self._payload = secrets.token_bytes(size)

    async def shelve(self, size: int) -> None:
        self.load(size)
        await self._publish(self._shelf, retain=True)

    async def upload(self) -> None:
        await self._publish(self._nowhere)

    async def download(self) -> None:
        """A broker sends its retained message for each subscription, so the uplink is not in the way."""
        await self._client.subscribe(self._shelf, qos=1, timeout=PATIENCE)
        await self._arrival()

    async def echo(self) -> None:
        await self._publish(self._mirror)
        await self._arrival()

    async def unsubscribe(self) -> None:
        """Or else the next message for the shelf would come back."""
        await self._client.unsubscribe(self._shelf)

    async def _publish(self, topic: str, retain: bool = False) -> None:
        await self._client.publish(topic, self._payload, qos=1, retain=retain, timeout=PATIENCE)

    async def _arrival(self) -> None:
        async with self._arrivals:
            await asyncio.wait_for(anext(self._client.messages), PATIENCE)


@dataclass(frozen=True)
class Load:
    """What keeps one direction busy: messages of a size, and so many of them in flight."""

    size: int
    window: int


async def measure_link(endpoint: Endpoint, topic: str, seconds: Seconds) -> Link:
    """Each of four probes lasts about `seconds`, and the whole some eight times as long."""
    endpoint = await probe(endpoint, topic)
    try:
        async with _line(endpoint, topic) as first, _line(endpoint, topic) as second:
            return await _measure(first, second, seconds)
    except (aiomqtt.MqttError, asyncio.TimeoutError) as error:
        raise BrokerError(
            f"The broker at {endpoint} stopped answering ({str(error) or 'no message came'}). "
            f"It must take messages of {LARGEST // 1024} KiB, and retain them."
        ) from error


@contextlib.asynccontextmanager
async def _line(endpoint: Endpoint, topic: str) -> AsyncIterator[Line]:
    root, run, rest = topic.split("/", 2)
    topics = [f"{root}/{run}-{secrets.token_hex(3)}/{rest}" for _ in range(3)]
    # The will clears the shelf if this process dies.
    async with client_for(endpoint, secrets.token_hex(8), Will(topics[2], retain=True)) as client:
        line = Line(client, topics)
        try:
            await line.open()
            yield line
        finally:
            await client.publish(topics[2], b"", qos=1, retain=True, timeout=PATIENCE)


async def _measure(line: Line, second: Line, seconds: Seconds) -> Link:
    round_trip = statistics.median([await _timed(line.echo()) for _ in range(PINGS)])

    async def up_once(size: int) -> tuple[Seconds, Seconds]:
        line.load(size)
        return await _timed(line.upload()), 0.0

    async def down_once(size: int) -> tuple[Seconds, Seconds]:
        await line.unsubscribe()
        shelving = await _timed(line.shelve(size))
        return await _timed(line.download()), shelving

    async def rested(passage: Passage, load: Load) -> tuple[float, int, Seconds]:
        """The direction's rate, burst and queue."""
        await asyncio.sleep(seconds / 2)  # A token bucket fills meanwhile.
        times, busy_trip = await asyncio.gather(_stream([passage], load, seconds), _pinged(second, seconds))
        queue = max(busy_trip - round_trip, 0)
        return rate_of(times, load.size), burst_of(times - round_trip, load.size), rounded(queue)

    up_load = await _load_for(up_once, round_trip, seconds)
    line.load(up_load.size)
    up, up_burst, up_queue = await rested(line.upload, up_load)
    down_load = await _load_for(down_once, round_trip, seconds)
    await line.unsubscribe()
    await line.shelve(down_load.size)
    down, down_burst, down_queue = await rested(line.download, down_load)

    slower, faster = sorted((up, down))
    load = up_load if up <= down else down_load
    if up <= down:
        line.load(load.size)
        second.load(load.size)
        pair = line.upload, second.upload
    else:
        await second.shelve(load.size)
        pair = line.download, second.download
    times = await _stream(pair, load, seconds)
    # A burst inflates the mean, and connections that take uneven turns inflate the slope.
    together = min(rate_of(times, load.size), _mean_rate(times, load.size))

    # An echo has the slower direction's rate, unless the two take turns. Where one is far faster, that
    # would make too little difference to see.
    is_half = False
    if faster < 2 * slower:
        times = await _stream([line.echo], Load(load.size, load.window + 1), seconds)
        # Near to taking turns, because TCP's acknowledgements slow even a full duplex link.
        is_half = max(rate_of(times, load.size), _mean_rate(times, load.size)) < 1.25 / (1 / up + 1 / down)
    return Link(
        up_mbps=rounded(up * 8e-6),
        down_mbps=rounded(down * 8e-6),
        latency=rounded(round_trip / 2),
        up_burst_bytes=up_burst,
        down_burst_bytes=down_burst,
        up_queue=up_queue,
        down_queue=down_queue,
        duplex="half" if is_half else "full",
        capacity_per="connection" if together > 1.5 * slower else "link",
    )


async def _load_for(
    once: Callable[[int], Awaitable[tuple[Seconds, Seconds]]], round_trip: Seconds, seconds: Seconds
) -> Load:
    """Messages of which a probe holds a dozen or more. `once` gives one's time, and that of preparing it.

    Sizes grow slowly: when a burst runs out, the message in flight takes its full time.
    """
    size, wanted = SMALLEST, seconds / 16
    while True:
        took, preparing = await once(size)
        airtime = max(took - round_trip, 1e-6)
        if airtime > wanted or preparing - round_trip > seconds / 4 or size == LARGEST:
            break
        size = min(size * 3 // 2, LARGEST)
    fitting = max(int(size * min(wanted / airtime, 1)), SMALLEST)
    window = math.ceil((round_trip + 2.5 * wanted) / (airtime * fitting / size))
    return Load(fitting, min(max(window, 2), WIDEST_WINDOW))


async def _timed(work: Awaitable[object]) -> Seconds:
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def _pinged(line: Line, seconds: Seconds) -> Seconds:
    """A round trip while another line is busy for `seconds`. Three take too little to lower its rate."""

    async def ping(share: float) -> Seconds:
        await asyncio.sleep(share * seconds)
        return await _timed(line.upload())

    return statistics.median(await asyncio.gather(*map(ping, (0.4, 0.6, 0.8))))


async def _stream(passages: Sequence[Passage], load: Load, seconds: Seconds) -> np.ndarray:
    """When each message got through, with every passage's window kept full for `seconds`."""
    began, times, started = time.perf_counter(), list[float](), itertools.count()

    async def repeat(passage: Passage) -> None:
        while next(started) < FEWEST or time.perf_counter() - began < seconds:
            await passage()
            times.append(time.perf_counter() - began)

    lanes = itertools.chain(*[passages] * load.window)
    for outcome in await asyncio.gather(*map(repeat, lanes), return_exceptions=True):
        if outcome:
            raise outcome
    return np.array(times)


def rate_of(times: np.ndarray, size: int) -> float:
    """Bytes a second, over the last three quarters of the time. A burst is spent by then.

    A lost packet or a busy processor makes a message late and never early, so the line is laid along the
    punctual ones: it is the middle edge of the times' lower convex hull.
    """
    steady, hull = times[_settled(times) :].tolist(), list[int]()

    def pace(first: int, last: int) -> float:
        return float(steady[last] - steady[first]) / (last - first)

    for at in range(len(steady)):
        while len(hull) > 1 and pace(hull[-2], hull[-1]) >= pace(hull[-2], at):
            hull.pop()
        hull.append(at)
    return size / next(pace(*edge) for edge in itertools.pairwise(hull) if edge[1] >= len(steady) // 2)


def burst_of(times: np.ndarray, size: int) -> int:
    """The most by which the first messages ran ahead of the steady rate."""
    early = times[: _settled(times) + 1]
    return max(round(np.max(size * np.arange(1, len(early) + 1) - rate_of(times, size) * early)), 0)


def _mean_rate(times: np.ndarray, size: int) -> float:
    return size * len(times) / float(times[-1])


def _settled(times: np.ndarray) -> int:
    return min(int(np.searchsorted(times, times[-1] / 4)), len(times) - 2)
