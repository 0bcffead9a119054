"""The live runner: the cloud and the emulated nodes in this process, each on its own MQTT connections.

The world decides which RSU a vehicle has, and slows the emulated links. A crew adds other machines' nodes.
"""

import asyncio
import contextlib
import logging
import secrets
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from broker import topics
from broker.contract import Seconds
from broker.endpoint import Endpoint, parse_url
from broker.errors import BrokerError
from broker.host import Services
from broker.mosquitto import private_mosquitto
from broker.mqtt import probe, quietly
from broker.records import Entry, RunEnded
from cloud.standing import Standing
from learning.errors import InputError
from scenarios.cast import Cast
from scenarios.casting import Casting
from scenarios.changes import whose
from scenarios.scribe import Scribe
from scenarios.shaping import Shaping
from scenarios.stage import RunClock, Stage, allow_many_sockets

LONGEST_OUTAGE: Seconds = 30.0
WATCH_EVERY: Seconds = 0.1

log = logging.getLogger("roadfed.mqtt")


@contextlib.contextmanager
def working_broker(url: str | None) -> Iterator[Endpoint]:
    """The broker at `url`, or else a private Mosquitto, once a message has passed through it."""
    allow_many_sockets()
    with contextlib.ExitStack() as stack:
        try:
            endpoint = stack.enter_context(private_mosquitto()) if url is None else parse_url(url)
            topic = topics.topic(secrets.token_hex(6), topics.BACKHAUL, topics.CLOUD, topics.CLOUD)
            with ThreadPoolExecutor(1) as thread:
                endpoint = thread.submit(asyncio.run, quietly(probe(endpoint, topic))).result()
        except BrokerError as error:
            raise InputError(str(error)) from error
        yield endpoint


class Crew:
    """As it stands, nobody: every node is in this process, on one broker."""

    nodes: frozenset[str] = frozenset()
    """Those that run elsewhere."""
    casting = Casting()

    def __init__(self, endpoint: Endpoint) -> None:
        self.central = endpoint

    def brief(self, cast: Cast, scribe: Scribe, speed: float) -> None: ...

    def endpoint(self, node: str, link: str) -> Endpoint:
        return self.central

    async def assemble(self, run: str, first_life: str) -> None:
        """Returns when the run can start. The two names differ if it is resumed."""

    def start(self, clock: RunClock) -> None: ...

    @property
    def vehicles_seen(self) -> int:
        return 0

    def failure(self) -> str | None:
        """Why the run cannot go on, if that is so."""
        return None

    async def dismiss(self) -> None: ...

    def assume_the_worst(self) -> None:
        """Put on record the most that those who gave no last account can have spent."""


@dataclass
class LiveState:
    """With the journal, all that a live run goes on from. Every other node starts afresh."""

    first_life: str
    """The run's name when it began, by which a testbed's machines know its ledgers."""
    standing: Standing | None = None
    now: Seconds = 0.0


class LiveRun:
    def __init__(
        self, cast: Cast, scribe: Scribe, crew: Crew, speed: float = 1.0, resumed: LiveState | None = None
    ) -> None:
        self._cast, self._scribe, self.crew, self._speed = cast, scribe, crew, speed
        allow_many_sockets()
        crew.brief(cast, scribe, speed)
        self._interrupted = threading.Event()
        self._over = asyncio.Event()
        self._failure: BaseException | None = None
        self._warned: set[str] = set()
        self.name = secrets.token_hex(6)
        """The run's level in its topics. It is new in each life, so no message of an earlier one arrives."""
        self._state = resumed or LiveState(self.name)
        self._charges = (
            cast.charges((h for h in cast.holders if h not in crew.nodes), scribe.recall) if resumed else []
        )
        self._stage: Stage | None = None
        self._kept = self._counted
        scribe.journal.ended = None

    def run(self, on_start: Callable[[], object]) -> None:
        """Until the run ends. The event loop has its own thread, so the caller may be in another loop."""
        with ThreadPoolExecutor(1) as thread:
            try:
                thread.submit(asyncio.run, quietly(self._run(on_start))).result()
            finally:
                self._interrupted.set()
        if self._failure:
            raise self._failure

    async def _run(self, on_start: Callable[[], object]) -> None:
        assembling = asyncio.ensure_future(self.crew.assemble(self.name, self._state.first_life))
        try:
            while not (assembling.done() or self._interrupted.is_set()):
                await asyncio.wait([assembling], timeout=WATCH_EVERY)
            if assembling.done():
                assembling.result()
                on_start()
                await self._perform()
        finally:
            assembling.cancel()
            await self.crew.dismiss()
            if self._stage:
                self._conclude()

    async def _perform(self) -> None:
        cast, crew, scribe, state = self._cast, self.crew, self._scribe, self._state
        for holder, charged in self._charges:
            scribe.record(holder, state.now, charged)
        # Before any machine spends anything under the run's name.
        scribe.checkpoint(state, force=True)
        clock = RunClock(self._speed, state.now)
        crew.start(clock)
        shaper = None if cast.world.radio.carries_all else Shaping(cast.world, clock, self._speed)
        services = partial(
            Services, self.name, crew.endpoint, clock, self._record, scribe.persist, self._fail, self._warn
        )
        stage = self._stage = Stage(
            cast, scribe.recall, partial(services, speed=self._speed, shaper=shaper, keep=self._keep)
        )
        stage.admit(topics.CLOUD, cast.cloud(state.standing, state.now))
        rsus = (rsu for rsu in cast.world.rsus if rsu not in crew.nodes)
        own = (change for change in cast.timetable.changes() if whose(change[1]) not in crew.nodes)
        tasks = [asyncio.ensure_future(stage.play(rsus, own)), asyncio.ensure_future(self._watch(stage))]
        for task in tasks:
            task.add_done_callback(self._check)
        await self._over.wait()
        journal = scribe.journal
        if journal.ended is None:
            journal.seconds = clock()
        for task in tasks:
            task.cancel()
        stage.stop()
        await stage.close()
        await asyncio.to_thread(stage.join)

    @property
    def _counted(self) -> tuple[int, int]:
        """It changes with each version of the model that counts any update or ends a round."""
        return len(self._scribe.journal.rounds), self._scribe.journal.accepted

    def _keep(self, standing: Standing) -> None:
        self._state.standing, self._kept = standing, self._counted
        self._take_stock()
        self._scribe.checkpoint(self._state)

    def _take_stock(self) -> None:
        assert self._stage
        journal, services = self._scribe.journal, self._stage.services
        self._state.now = max(self._state.now, journal.seconds) if self._over.is_set() else services.clock()
        journal.bytes_up += services.bytes_sent.pop("vehicle", 0)
        journal.bytes_down += services.bytes_received.pop("vehicle", 0)
        seen = len(self._stage.vehicles_seen) + self.crew.vehicles_seen
        journal.vehicles_seen = max(journal.vehicles_seen, seen)

    def _conclude(self) -> None:
        self._take_stock()
        try:
            # An exception may have come between a version's records and the cloud's standing.
            if self._kept == self._counted:
                self._scribe.checkpoint(self._state, force=True)
        except Exception as error:
            self._failure = self._failure or error
        self.crew.assume_the_worst()

    async def _watch(self, stage: Stage) -> None:
        """End the run on request, or when a whole tier has been without the broker for too long."""
        clock = asyncio.get_running_loop().time
        last_well = clock()
        while not self._interrupted.is_set():
            tiers = {topics.role_of(address) for address, host in stage.hosts.items() if host.wants_links}
            detail = self.crew.failure()
            if tiers <= {topics.role_of(address) for address, host in stage.hosts.items() if host.online}:
                last_well = clock()
            elif clock() - last_well > LONGEST_OUTAGE:
                detail = f"the broker at {self.crew.central} was out of reach for {LONGEST_OUTAGE:g} s"
            if detail:
                self._record(topics.CLOUD, stage.services.clock(), RunEnded("failed", detail))
            await asyncio.sleep(WATCH_EVERY)
        self._over.set()

    def _record(self, node: str, now: Seconds, entry: Entry) -> None:
        self._scribe.record(node, now, entry)
        if self._scribe.journal.ended:
            self._over.set()

    def _warn(self, node: str, trouble: str) -> None:
        if trouble not in self._warned and not self._over.is_set():
            self._warned.add(trouble)
            log.warning("%s: %s", node, trouble)

    def _check(self, task: "asyncio.Future[None]") -> None:
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        if not self._over.is_set():
            self._failure = error
            self._over.set()
