"""The live runner: every node in this process, each on its own MQTT connections, in real time.

The world still decides which RSUs a vehicle hears. It does not slow the links.
"""

import asyncio
import contextlib
import logging
import secrets
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from broker import topics
from broker.contract import Node, Seconds, Started
from broker.endpoint import Endpoint, parse_url
from broker.errors import BrokerError
from broker.host import Host, Services
from broker.mosquitto import private_mosquitto
from broker.mqtt import probe
from broker.records import Entry, RunEnded
from learning.cores import core_count, workers
from learning.errors import InputError
from rsu_edge.lessons import Predict
from scenarios.cast import Cast
from scenarios.scribe import Scribe
from scenarios.traffic import Move, Traffic
from scenarios.workshop import Job, OnParcels
from vehicle_obu.jobs import Train

LONGEST_OUTAGE: Seconds = 30.0
WATCH_EVERY: Seconds = 0.1

log = logging.getLogger("roadfed.mqtt")


@contextlib.contextmanager
def working_broker(url: str | None) -> Iterator[Endpoint]:
    """The broker at `url`, or else a private Mosquitto, once a message has passed through it."""
    _allow_many_sockets()
    with contextlib.ExitStack() as stack:
        try:
            endpoint = stack.enter_context(private_mosquitto()) if url is None else parse_url(url)
            topic = topics.topic(secrets.token_hex(6), topics.BACKHAUL, topics.CLOUD, topics.CLOUD)
            with ThreadPoolExecutor(1) as thread:
                endpoint = thread.submit(asyncio.run, _quietly(probe(endpoint, topic))).result()
        except BrokerError as error:
            raise InputError(str(error)) from error
        yield endpoint


class LiveRun:
    def __init__(self, cast: Cast, scribe: Scribe, endpoint: Endpoint) -> None:
        self._cast, self._scribe = cast, scribe
        self._hosts: dict[str, Host] = {}
        self._interrupted = threading.Event()
        self._over = asyncio.Event()
        self._failure: BaseException | None = None
        # Apart, so that an RSU never waits behind a queue of overdue training, nor a vehicle behind either.
        self._pools = [workers(core_count()) for _ in range(3)]
        self._training, self._aggregating, self._predicting = self._pools
        self.name = secrets.token_hex(6)
        """The run's level in its topics."""
        began = time.monotonic()
        self._services = Services(
            self.name,
            endpoint,
            lambda: time.monotonic() - began,
            self._submit,
            self._record,
            scribe.persist,
            self._fail,
        )

    def run(self) -> None:
        """Until the run ends. The event loop has its own thread, so the caller may be in another loop."""
        with ThreadPoolExecutor(1) as thread:
            try:
                thread.submit(asyncio.run, _quietly(self._run())).result()
            finally:
                self._interrupted.set()
        if self._failure:
            raise self._failure

    async def _run(self) -> None:
        services, journal = self._services, self._scribe.journal
        for address, node in self._cast.infrastructure(self._scribe.recall).items():
            self._admit(address, node)
        tasks = [asyncio.ensure_future(self._drive()), asyncio.ensure_future(self._watch())]
        for task in tasks:
            task.add_done_callback(self._check)
        await self._over.wait()
        if journal.ended is None:
            journal.seconds = services.clock()
        for task in tasks:
            task.cancel()
        for host in self._hosts.values():
            host.stop()
        journal.bytes_up, journal.bytes_down = (
            services.bytes_sent["vehicle"],
            services.bytes_received["vehicle"],
        )
        for pool in self._pools:
            pool.shutdown(wait=False, cancel_futures=True)
        await asyncio.gather(*services.connections)
        for pool in self._pools:
            pool.shutdown()

    async def _drive(self) -> None:
        table, traffic, clock = self._cast.timetable, Traffic(), self._services.clock
        while (due := traffic.next_time(table)) is not None:
            await asyncio.sleep(due - clock())
            if not isinstance(move := traffic.advance(table), Move):
                continue
            vehicle = move.vehicle
            if vehicle not in self._hosts:
                self._scribe.journal.vehicles_seen += 1
                self._admit(vehicle, self._cast.vehicle(vehicle, self._scribe.recall))
            self._hosts[vehicle].feed(move.moved)
            if move.is_last:
                self._hosts.pop(vehicle).stop()

    async def _watch(self) -> None:
        """End the run on request, or when a whole tier has been without the broker for too long."""
        clock = self._services.clock
        last_well = clock()
        while not self._interrupted.is_set():
            tiers = {topics.role_of(address) for address, host in self._hosts.items() if host.wants_links}
            if tiers <= {topics.role_of(address) for address, host in self._hosts.items() if host.online}:
                last_well = clock()
            elif clock() - last_well > LONGEST_OUTAGE:
                detail = f"the broker at {self._services.endpoint} was out of reach for {LONGEST_OUTAGE:g} s"
                self._record(topics.CLOUD, clock(), RunEnded("failed", detail))
            await asyncio.sleep(WATCH_EVERY)
        self._over.set()

    def _admit(self, address: str, node: Node) -> None:
        self._hosts[address] = Host(address, node, self._services)
        self._hosts[address].feed(Started())

    def _submit(self, job: Job) -> Future[Any]:
        if isinstance(job, Train):
            self._scribe.journal.trained += 1
            self._scribe.journal.cohorts += 1
        pool = self._aggregating if isinstance(job, OnParcels) else self._training
        return (self._predicting if isinstance(job, Predict) else pool).submit(job.run, self._cast.learner)

    def _record(self, node: str, now: Seconds, entry: Entry) -> None:
        self._scribe.record(node, now, entry)
        if self._scribe.journal.ended:
            self._over.set()

    def _check(self, task: "asyncio.Future[None]") -> None:
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        if not self._over.is_set():
            self._failure = error
            self._over.set()


async def _quietly(work: Any) -> Any:
    """aiomqtt leaves the errors of a lost connection to the event loop, which would print each one."""
    asyncio.get_running_loop().set_exception_handler(lambda _, context: log.debug("%s", context))
    return await work


def _allow_many_sockets() -> None:
    """Each vehicle in range has a socket here and one at the broker, and the usual limit is 1024 or less."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
