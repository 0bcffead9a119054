"""The live nodes of one process: their hosts, their clock, and the threads that do their jobs."""

import asyncio
import contextlib
import itertools
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from broker import topics
from broker.contract import Node, Seconds, Started
from broker.host import Host, Services
from broker.records import Worked
from cloud.jobs import Conclude, Judge
from learning.cores import core_count, workers
from learning.privacy.ledger import Recall
from rsu_edge.jobs import Blend, Combine, Inspect
from rsu_edge.lessons import Predict
from scenarios.changes import LAPSE, Move, Switch, whose
from scenarios.troupe import Troupe

GOODBYES: Seconds = 3.0
BRIEF = 4_000_000
"""Bytes. An RSU is through so few sooner than a thread would get its turns with the interpreter."""


class RunClock:
    """Seconds of the run, by this machine's monotonic clock."""

    def __init__(self, speed: float, elapsed: Seconds = 0.0) -> None:
        self._speed, self._began = speed, time.monotonic() - elapsed / speed

    def __call__(self) -> Seconds:
        return (time.monotonic() - self._began) * self._speed


class Stage:
    def __init__(self, troupe: Troupe, recall: Recall, services: Callable[..., Services]) -> None:
        """`services` lacks only `submit`."""
        self._troupe, self._recall, self.services = troupe, recall, services(submit=self._submit)
        self.hosts: dict[str, Host] = {}
        self.vehicles_seen: set[str] = set()
        self._severed: set[str] = set()
        # Apart, so that an RSU never waits behind a queue of overdue training, nor a vehicle behind either.
        self._pools = [workers(core_count()), workers(1), workers(core_count())]
        self._training, self._aggregating, self._predicting = self._pools

    def admit(self, address: str, node: Node) -> None:
        host = self.hosts[address] = Host(address, node, self.services)
        if address in self._severed:
            host.cut(topics.BACKHAUL, LAPSE, until_mended=True)
        host.feed(Started())

    async def play(self, rsus: Iterable[str], changes: Iterable[tuple[Seconds, Move | Switch]]) -> None:
        """Nodes that start late, or again, catch up with where things stand, not with how they got there."""
        now, changes = self.services.clock(), iter(changes)
        for rsu in rsus:
            self.admit(rsu, self._troupe.rsu(rsu, self._recall, now))
        past: dict[tuple[str, bool], tuple[Seconds, Move | Switch]] = {}
        for due, change in changes:
            if due > now:
                changes = itertools.chain([(due, change)], changes)
                break
            past[whose(change), isinstance(change, Switch) and change.is_backhaul] = due, change
        for due, change in past.values():
            if isinstance(change, Switch):
                if not change.works:
                    self.switch(change)
            elif change.is_last:
                self.vehicles_seen.add(change.vehicle)
            else:
                self.move(
                    replace(change, moved=replace(change.moved, stay=max(change.moved.stay - (now - due), 0)))
                )
        for due, change in changes:
            if (wait := due - self.services.clock()) > 0:
                await asyncio.sleep(wait / self.services.speed)
            self.move(change) if isinstance(change, Move) else self.switch(change)

    def move(self, move: Move) -> None:
        vehicle = move.vehicle
        if vehicle not in self.hosts:
            self.vehicles_seen.add(vehicle)
            self.admit(vehicle, self._troupe.vehicle(vehicle, self._recall, self.services.clock()))
        host = self.hosts[vehicle]
        for link in host.links if move.breaks else ():
            host.cut(link, LAPSE)
        host.feed(move.moved)
        if move.is_last:
            self.hosts.pop(vehicle).stop()

    def switch(self, switch: Switch) -> None:
        rsu, host = switch.rsu, self.hosts.get(switch.rsu)
        if switch.is_backhaul:
            (self._severed.discard if switch.works else self._severed.add)(rsu)
            if host and switch.works:
                host.mend(topics.BACKHAUL)
            elif host:
                host.cut(topics.BACKHAUL, LAPSE, until_mended=True)
        elif switch.works:
            self.admit(rsu, self._troupe.rsu(rsu, self._recall, self.services.clock()))
        elif host:
            for link in host.links:
                host.cut(link, LAPSE)
            self.hosts.pop(rsu).stop()

    def stop(self) -> None:
        """A job that is running goes on until `join`, but nobody hears of it."""
        for host in self.hosts.values():
            host.stop()
        for pool in self._pools:
            pool.shutdown(wait=False, cancel_futures=True)

    async def close(self) -> None:
        """Waits for the nodes' goodbyes."""
        await self.services.close(GOODBYES)

    def join(self) -> None:
        for pool in self._pools:
            pool.shutdown()

    def _submit(self, address: str, job: Any) -> "asyncio.Future[Any]":
        loop, learner = asyncio.get_running_loop(), self._troupe.learner

        def timed(name: str, work: Callable[[], Any]) -> Any:
            began, cpu = time.perf_counter(), time.thread_time()
            result = work()
            worked = Worked(name, time.perf_counter() - began, time.thread_time() - cpu)
            with contextlib.suppress(RuntimeError):  # The run is over, and its loop closed.
                loop.call_soon_threadsafe(self.services.record, address, self.services.clock(), worked)
            return result

        def work() -> Any:
            if isinstance(job, Conclude):
                aggregate = timed("conclude", partial(job.aggregate, learner))
                return timed("evaluate", partial(job.score, learner, *aggregate))
            return timed(type(job).__name__.lower(), partial(job.run, learner))

        if isinstance(job, Predict):
            return loop.run_in_executor(self._predicting, job.run, learner)
        if isinstance(job, Inspect | Combine) and sum(parcel.size for parcel in job.parcels.values()) < BRIEF:
            done = loop.create_future()
            done.set_result(work())
            return done
        aggregates = isinstance(job, Inspect | Blend | Combine | Judge | Conclude)
        return loop.run_in_executor(self._aggregating if aggregates else self._training, work)


def allow_many_sockets() -> None:
    """Each vehicle in range has a socket here and one at the broker, and the usual limit is 1024 or less."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
