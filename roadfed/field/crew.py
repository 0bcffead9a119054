"""A testbed's machines as the crew of a live run: it starts them, and gathers what they record."""

import asyncio
import contextlib
import logging
import statistics
import time
from collections.abc import Collection
from dataclasses import dataclass

from broker import topics
from broker.bounds import Tally
from broker.contract import Seconds
from broker.endpoint import Endpoint
from broker.records import Charged, Refused
from broker.topics import address
from learning.errors import InputError
from roadfed.field import control
from roadfed.field.control import Pulse, Report
from roadfed.field.orders import orders
from roadfed.field.testbed import Heard, Line, Testbed
from roadfed.field.witness import LARGEST_NUMBER, Witness
from scenarios.cast import Cast
from scenarios.casting import Casting
from scenarios.live import LONGEST_OUTAGE, Crew
from scenarios.scribe import Scribe
from scenarios.stage import RunClock

ORDER_AGAIN: Seconds = 3.0
LAST_WORDS: Seconds = 5.0
OUT_OF_REACH: Seconds = 600.0
DRIFT: Seconds = 60.0
"""How far a machine's clock may have run ahead."""
LIVES_KEPT, MOST_WARNINGS = 8, 100
"""For each machine."""
LARGEST_CLAIM = 4
"""Holders with their own data are believed up to so many times the median of their counts."""
WHY = {
    "silent": "it does not answer",
    "idle": "it does not take the order, so its bundle may be out of date",
    "again": "it started again, so some of its records may be lost",
    "busy": "it is busy with another run",
    "another version": "It has another version of roadfed. Run: roadfed testbed deploy DIR",
}

log = logging.getLogger("roadfed")


@dataclass
class Life:
    """What has arrived from a machine since it took the order."""

    entries: int = 0
    bytes_up: int = 0
    bytes_down: int = 0
    has_run: bool = False


class TestbedCrew(Crew):
    def __init__(
        self,
        testbed: Testbed,
        emulates: bool,
        wait: Seconds,
        only: Collection[str] | None = None,
        own_data: bool = True,
    ) -> None:
        """`only` names the vehicles that take part, if not all do."""
        super().__init__(testbed.operator.endpoint(topics.CLOUD, topics.BACKHAUL))
        self._testbed, self._wait, self._own_data = testbed, wait, own_data
        machines = testbed.machines
        vehicles = {
            name: [v for v in own.vehicles if only is None or v in only] for name, own in machines.items()
        }
        self._parts = {
            name: nodes
            for name, own in machines.items()
            if (
                nodes := [
                    *(address("rsu", r) for r in own.rsus),
                    *(address("vehicle", v) for v in vehicles[name]),
                ]
            )
        }
        self.nodes = frozenset(node for nodes in self._parts.values() for node in nodes)
        self.casting = Casting(
            [vehicle for own in vehicles.values() for vehicle in own],
            [rsu for own in machines.values() for rsu in own.rsus],
            not emulates,
            frozenset(
                v for name, own in vehicles.items() if machines[name].limits.locate != "scenario" for v in own
            ),
        )
        if not (emulates or (self.casting.vehicles and self.casting.rsus)):
            lack = "RSUs" if self.casting.vehicles else "vehicles"
            raise InputError(f"{testbed.path} has no {lack}. Add some, or have them emulated with --live.")
        self._heard: dict[str, Heard] = {}
        self._lives: dict[str, dict[str, Life]] = {machine: {} for machine in self._parts}
        """By machine and name, the latest last. A report of an earlier one may still be on its way."""
        self._seen: dict[str, int] = {}
        self._refusals = Tally(self._refuse)
        self._ordered: dict[str, float] = {}
        self._said: dict[str, set[str]] = {}
        self._clock: RunClock | None = None
        self._is_over, self._news, self._stack = False, asyncio.Event(), contextlib.AsyncExitStack()
        self._run, self._orders = "", dict[str, bytes]()

    def brief(self, cast: Cast, scribe: Scribe, speed: float) -> None:
        if cast.scenario.privacy.ledger:
            raise InputError("On a testbed each machine keeps its own ledgers. Unset privacy.ledger.")
        self._cast, self._scribe, self._speed = cast, scribe, speed
        self._largest_shard, self._witness = cast.learner.most_samples, Witness(cast)

    def endpoint(self, node: str, link: str) -> Endpoint:
        return self._testbed.endpoint(node, link)

    async def assemble(self, run: str, first_life: str) -> None:
        self._run, self._resumes = run, run != first_life
        self._orders = orders(self._cast, run, first_life, self._parts, self._speed, self._own_data)
        self._line = Line(self._testbed, self._hear, self._pulse, self._refusals.add)
        await self._stack.enter_async_context(self._line.open())
        self._stack.callback(asyncio.ensure_future(self._beat()).cancel)
        began = self._began = time.monotonic()
        while waiting := [name for name in self._parts if self._state(name) != "ready"]:
            if refusals := [
                name for name in waiting if self._state(name) in ("refused", "failed", "another version")
            ]:
                raise InputError(
                    "\n".join(f"{name} cannot take part. {self._why(name)}" for name in refusals)
                )
            waited = time.monotonic() - began
            if waited > self._wait and not any(self._state(name) == "preparing" for name in waiting):
                self._go_without(waiting)
                break
            if waited > 5:
                self._say(
                    f"Waiting up to {self._wait:g} s for the machines. `roadfed testbed status` shows them."
                )
            await self._until_news()

    def start(self, clock: RunClock) -> None:
        self._clock, journal = clock, self._scribe.journal
        journal.machines = {
            name: why for name, why in (journal.machines or {}).items() if why == WHY["again"]
        }
        self._pulse()

    def failure(self) -> str | None:
        if not self.casting.are_all:
            return None
        for role, patience in (("rsu", LONGEST_OUTAGE), ("vehicle", OUT_OF_REACH)):
            machines = [name for name, nodes in self._parts.items() if role in map(topics.role_of, nodes)]
            if all(self._silence(name) > patience or self._has_crashed(name) for name in machines):
                whys = "; ".join(f"{name}: {self._why(name)}" for name in machines[:3])
                return f"no machine with {'an RSU' if role == 'rsu' else 'a vehicle'} is left ({whys})"
        return None

    async def dismiss(self) -> None:
        if not self._orders:
            return
        self._is_over, began = True, time.monotonic()
        self._pulse()
        while time.monotonic() - began < LAST_WORDS and any(map(self._has_more_to_say, self._parts)):
            await self._until_news()
        journal = self._scribe.journal
        if self._clock and journal.machines is not None:
            journal.machines |= {name: self._why(name) for name in self._parts if self._state(name) != "done"}
        await self._stack.aclose()
        self._refusals.close()

    def assume_the_worst(self) -> None:
        if not (privacy := self._cast.learner.privacy):
            return
        all_of_it, holders = (
            Charged((privacy.terms.epsilon,) * privacy.terms.releases),
            set(self._cast.holders),
        )
        for machine, nodes in self._parts.items():
            last = self._heard[machine].report if machine in self._heard else None
            has_told_all = last and last.state == "done" and not last.entries
            if (self._resumes or machine in self._ordered) and not has_told_all:
                for holder in holders.intersection(nodes):
                    self._say(
                        f"{machine} gave no last account, so its holders count as having spent their budgets."
                    )
                    self._scribe.record(holder, self._scribe.journal.seconds, all_of_it)

    def _go_without(self, missing: list[str]) -> None:
        present = {
            topics.role_of(node) for name, own in self._parts.items() if name not in missing for node in own
        }
        problem = " ".join(
            [*(f"{name}: {self._why(name)}." for name in missing), *self._line.troubles.values()]
        )
        is_busy = any(self._state(name) == "busy" for name in missing)
        if is_busy or not present or (self.casting.are_all and len(present) < 2):
            raise InputError(f"The testbed is not ready after {self._wait:g} s. {problem}")
        self._cast.absent = frozenset(node for name in missing for node in self._parts[name])
        self._say(f"Starting without {len(missing)} of the machines, which can still join. {problem}")

    def _count_own_records(self, machine: str, claimed: dict[str, int]) -> None:
        learner, own = self._cast.learner, set(map(topics.name_of, self._parts[machine]))
        learner.elsewhere = {**learner.elsewhere, **{name: claimed[name] for name in own & claimed.keys()}}
        if counts := learner.elsewhere.values():
            largest = min(max(counts), int(LARGEST_CLAIM * statistics.median(counts)))
            learner.most_samples = max(self._largest_shard, largest)

    def _hear(self, machine: str, report: Report) -> None:
        if report.run != self._run or machine not in self._parts:
            return
        before, now = self._state(machine), time.monotonic()
        self._heard[machine] = Heard(report, now)
        self._news.set()
        if not report.samples.items() <= self._cast.learner.elsewhere.items():
            self._count_own_records(machine, report.samples)
        if report.state == "idle" and not self._is_over:
            if before != "idle" or now - self._ordered.get(machine, 0) > ORDER_AGAIN:
                self._ordered[machine] = now
                self._line.send(machine, self._orders[machine])
            return
        for trouble in report.troubles:
            self._say(f"{machine}, {trouble}", machine)
        if self._clock and report.state in ("failed", "refused"):
            self._say(f"{machine} has left the run: {report.detail}", machine)
        if self._clock and report.life:
            self._gather(machine, report, self._clock())

    def _gather(self, machine: str, report: Report, now: Seconds) -> None:
        journal, lives = self._scribe.journal, self._lives[machine]
        life = lives[report.life] = lives.pop(report.life, Life())
        if len(lives) > LIVES_KEPT:
            del lives[next(iter(lives))]
        life.has_run |= report.state in ("running", "done", "failed")
        if journal.machines is not None and sum(own.has_run for own in lives.values()) > 1:
            journal.machines[machine] = WHY["again"]
        seen, up, down = report.counts
        self._seen[machine] = max(self._seen.get(machine, 0), min(seen, len(self._parts[machine])))
        journal.bytes_up += max(up - life.bytes_up, 0)
        journal.bytes_down += max(down - life.bytes_down, 0)
        life.bytes_up, life.bytes_down = max(up, life.bytes_up), max(down, life.bytes_down)
        news, me = report.entries[max(life.entries - report.first, 0) :], address("machine", machine)
        life.entries = max(life.entries, min(report.first + len(report.entries), LARGEST_NUMBER))
        for node, time_there, entry in news:
            # A machine speaks for itself and its own nodes alone.
            is_own = node in self._parts[machine] or (node == me and isinstance(entry, Refused))
            if is_own and self._witness.believes(node, entry):
                self._scribe.record(node, min(time_there, now + DRIFT), entry)
            else:
                self._refusals.add(Refused("invalid", me, f"a {type(entry).__name__} that cannot be true"))
        if self._is_over and news:
            self._pulse()

    def _refuse(self, refused: Refused) -> None:
        self._scribe.record(topics.CLOUD, self._clock() if self._clock else 0.0, refused)

    @property
    def vehicles_seen(self) -> int:
        return sum(self._seen.values())

    def _state(self, machine: str) -> str:
        if machine in self._line.unreadable:
            return "another version"
        return self._heard[machine].report.state if self._silence(machine) < LAST_WORDS else "silent"

    def _silence(self, machine: str) -> Seconds:
        return time.monotonic() - (
            self._heard[machine].at if machine in self._heard else self._began - LAST_WORDS
        )

    def _has_crashed(self, machine: str) -> bool:
        return self._state(machine) in ("failed", "refused") and self._why(machine) != control.STOPPED

    def _has_more_to_say(self, machine: str) -> bool:
        state = self._state(machine)
        return state in ("preparing", "ready", "running") or (
            state == "done" and bool(self._heard[machine].report.entries)
        )

    def _why(self, machine: str) -> str:
        detail = self._heard[machine].report.detail if machine in self._heard else ""
        state = self._state(machine)
        return detail or WHY.get(state, f"it was {state}")

    def _say(self, warning: str, machine: str = "") -> None:
        said = self._said.setdefault(machine, set())
        if warning not in said and len(said) < MOST_WARNINGS:
            said.add(warning)
            log.warning("".join(letter if letter.isprintable() else " " for letter in warning))

    def _pulse(self) -> None:
        elapsed, most = self._clock() if self._clock else None, self._cast.learner.most_samples
        heard = {
            machine: (name, life.entries)
            for machine, own in self._lives.items()
            for name, life in own.items()
        }
        self._line.pulse(Pulse(self._run, time.monotonic(), elapsed, self._is_over, heard, most))

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(control.PULSE)
            self._pulse()

    async def _until_news(self) -> None:
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._news.wait(), control.PULSE)
        self._news.clear()
