"""The virtual driver: carries out the nodes' actions on SimPy's clock."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from broker.contract import (
    Action,
    CancelTimer,
    Connect,
    Disconnect,
    Event,
    JobDone,
    Keep,
    Moved,
    Persist,
    Record,
    Resumed,
    RunJob,
    Seconds,
    Send,
    SetTimer,
    Started,
    Stopped,
    Subscribe,
    TimerFired,
)
from broker.node import CourierNode
from broker.records import RunEnded
from broker.topics import BACKHAUL, CLOUD, role_of
from cloud.node import LEAST_WAIT, Cloud
from cloud.standing import Standing
from learning.streams import stream
from scenarios import workshop
from scenarios.cast import Cast
from scenarios.changes import Move, Switch
from scenarios.clock import Agenda, Clock
from scenarios.faults.messages import Mishaps
from scenarios.faults.parts import Repair, Saboteur, Strike
from scenarios.faults.settings import FaultSettings
from scenarios.journal import Journal
from scenarios.medium import Rerate, Through
from scenarios.network import BROKER, Frame, Lapsed, Network, NetworkState, Part, Straggler, parts_of
from scenarios.scribe import Scribe
from scenarios.traffic import Traffic
from vehicle_obu.roaming import Roaming


@dataclass
class Resident:
    """A node, and what the driver owes it."""

    node: CourierNode
    timers: dict[str, int] = field(default_factory=dict)
    links: dict[str, Connect] = field(default_factory=dict)
    jobs: set[int] = field(default_factory=set)


@dataclass(frozen=True)
class Alarm:
    address: str
    name: str


@dataclass(frozen=True)
class JobDue:
    address: str
    number: int


@dataclass(frozen=True)
class TrafficChanges:
    pass


@dataclass
class State:
    """All of a virtual run that is not fixed by its scenario. See `snapshot` for saving it."""

    journal: Journal
    agenda: Agenda = field(default_factory=Agenda)
    network: NetworkState = field(default_factory=NetworkState)
    traffic: Traffic = field(default_factory=Traffic)
    residents: dict[str, Resident] = field(default_factory=dict)
    jobs: dict[int, workshop.Job] = field(default_factory=dict)
    jobs_started: int = 0
    broken: dict[Part, int] = field(default_factory=dict)
    """What is down, and for how many reasons."""
    stranded: dict[str, tuple[str | None, Seconds]] = field(default_factory=dict)
    """For each vehicle on the road whose node is down: its RSU, and when it expects to leave."""
    strikes: np.random.Generator | None = None
    standing: Standing | None = None
    """What the cloud has kept."""


Referee: TypeAlias = Callable[[str, CourierNode, Event, Sequence[Action]], None]


class Simulation:
    def __init__(
        self,
        cast: Cast,
        scribe: Scribe,
        state: State | None = None,
        faults: FaultSettings | None = None,
        referee: Referee | None = None,
    ) -> None:
        """Starts a run, or goes on from a restored `state`, whose journal the scribe then keeps.

        `faults` take the place of the scenario's.
        """
        faults = faults or cast.scenario.faults
        self.state = own = state or State(scribe.journal)
        scribe.journal = own.journal
        if state is None and faults.are_any:
            seed = cast.scenario.seed if faults.seed is None else faults.seed
            own.strikes, own.network.mishaps = stream(seed, "strikes"), Mishaps(stream(seed, "mishaps"))
        self._cast, self._scribe, self._referee = cast, scribe, referee
        self.clock = Clock(own.agenda, self._happen)
        self.network = Network(own.network, cast.world, self.clock, scribe, self._feed, faults)
        self._saboteur = Saboteur(faults, own.strikes, self) if own.strikes else None
        if state is None:
            if self._saboteur:
                self._saboteur.begin()
            self._admit(CLOUD, cast.cloud())
            for rsu in cast.world.rsus:
                self._admit(rsu, cast.rsu(rsu, scribe.recall))
            self._await_traffic()
        elif CLOUD in state.residents:
            self._resume(state)

    def run(self) -> None:
        """Until the run ends, whatever ends it."""
        journal = self.state.journal
        try:
            while journal.ended is None:
                rounds = len(journal.rounds)
                self.clock.step()
                if self._saboteur and self._is_hopeless():
                    journal.end(self.clock.now, RunEnded("stalled"))
                if len(journal.rounds) > rounds or journal.ended:
                    self._scribe.checkpoint(self.state, force=bool(journal.ended))
        finally:
            journal.seconds = self.clock.now
            for address in list(self.state.residents):
                self._feed(address, Stopped())

    def remove(self, address: str) -> None:
        """The node vanishes without a goodbye."""
        resident = self.state.residents[address]
        for link in resident.links:
            self.network.cut(address, link)
        self._feed(address, Stopped())
        for booking in resident.timers.values():
            self.clock.cancel(booking)
        del self.state.residents[address]

    def parts(self) -> dict[str, list[str]]:
        return {address: list(resident.links) for address, resident in self.state.residents.items()}

    def disable(self, part: Part) -> None:
        state, (address, link) = self.state, part
        state.broken[part] = state.broken.get(part, 0) + 1
        for node, connect in self._links_through(part):
            self.network.cut(node, connect.link)
        if link == BROKER:
            self.network.wipe(part)
        elif not link and (resident := state.residents.get(address)):
            if isinstance(resident.node, Roaming):
                state.stranded[address] = resident.node.rsu, resident.node.leaves
            self.remove(address)

    def enable(self, part: Part) -> None:
        state, cast, now, (address, link) = self.state, self._cast, self.clock.now, part
        if reasons := state.broken.pop(part) - 1:
            state.broken[part] = reasons
        elif link:
            for node, connect in self._links_through(part):
                self._connect(node, connect)
        elif address == CLOUD:
            self._admit(CLOUD, cast.cloud(state.standing, now))
        elif role_of(address) == "rsu":
            self._admit(address, cast.rsu(address, self._scribe.recall, now))
        elif address in state.stranded:
            rsu, leaves = state.stranded.pop(address)
            self._admit(address, cast.vehicle(address, self._scribe.recall, now))
            self._feed(address, Moved(rsu, max(leaves - now, 0.0)))

    def _links_through(self, part: Part) -> list[tuple[str, Connect]]:
        residents = self.state.residents
        nodes = residents if part[1] == BROKER else residents.keys() & {part[0]}
        return [
            (n, own) for n in nodes for own in residents[n].links.values() if part in parts_of(n, own.link)
        ]

    def _connect(self, address: str, connect: Connect) -> None:
        is_broken = any(part in self.state.broken for part in parts_of(address, connect.link))
        if not (is_broken or self.network.has_link(address, connect.link)):
            self.network.connect(address, connect)

    def _is_hopeless(self) -> bool:
        """A cloud that keeps crashing ends no round, and so would never give up."""
        scenario, rounds = self._cast.scenario, self.state.journal.rounds
        longest = 3 * max(scenario.training.deadline, scenario.edge.interval, LEAST_WAIT)
        waited = self.clock.now - (rounds[-1].simulated_seconds if rounds else 0.0)
        return scenario.faults.until is None and waited > scenario.training.patience * longest

    def _resume(self, state: State) -> None:
        """A run that had all its rounds may have been given more."""
        ended, state.journal.ended = state.journal.ended, None
        cloud = state.residents[CLOUD].node
        self._feed(CLOUD, Resumed())
        if ended and isinstance(cloud, Cloud) and cloud.ending:
            state.journal.end(self.clock.now, ended)

    def _admit(self, address: str, node: CourierNode) -> None:
        self.state.residents[address] = Resident(node)
        self._feed(address, Started())

    def _happen(self, item: object) -> None:
        state = self.state
        match item:
            case Frame() | Through() | Rerate() | Lapsed() | Straggler():
                self.network.happen(item)
            case Alarm(address, name):
                del state.residents[address].timers[name]
                self._feed(address, TimerFired(name))
            case JobDue(address, number):
                job = state.jobs[number]
                if address in state.residents and number in state.residents[address].jobs:
                    state.residents[address].jobs.remove(number)
                    self._feed(
                        address,
                        JobDone(job, workshop.finish(self._cast, job, state.jobs.values(), state.journal)),
                    )
                del state.jobs[number]
            case TrafficChanges():
                change = state.traffic.advance(self._cast.timetable)
                self._move(change) if isinstance(change, Move) else self._switch(change)
                self._await_traffic()
            case Strike() | Repair() if self._saboteur:
                self._saboteur.happen(item)

    def _await_traffic(self) -> None:
        if (time := self.state.traffic.next_time(self._cast.timetable)) is not None:
            self.clock.after(time - self.clock.now, TrafficChanges())

    def _move(self, move: Move) -> None:
        vehicle = move.vehicle
        if self.state.stranded.pop(vehicle, None):
            if not move.is_last:
                self.state.stranded[vehicle] = move.moved.rsu, self.clock.now + move.moved.stay
            return
        if vehicle not in self.state.residents:
            self.state.journal.vehicles_seen += 1
            self._admit(vehicle, self._cast.vehicle(vehicle, self._scribe.recall))
        for rsu in self.state.residents[vehicle].links if move.breaks else ():
            self.network.cut(vehicle, rsu)
        self._feed(vehicle, move.moved)
        if move.is_last:
            self.remove(vehicle)

    def _switch(self, switch: Switch) -> None:
        (self.enable if switch.works else self.disable)((switch.rsu, BACKHAUL if switch.is_backhaul else ""))

    def _feed(self, address: str, event: Event) -> None:
        resident = self.state.residents[address]
        actions = resident.node.handle(event, self.clock.now)
        if self._referee:
            self._referee(address, resident.node, event, actions)
        for action in actions:
            self._perform(address, resident, action)

    def _perform(self, address: str, resident: Resident, action: Action) -> None:
        match action:
            case Send():
                self.network.send(address, action)
            case SetTimer(name, delay):
                self.clock.cancel(resident.timers.get(name))
                resident.timers[name] = self.clock.after(delay, Alarm(address, name))
            case CancelTimer(name):
                self.clock.cancel(resident.timers.pop(name, None))
            case Record(entry):
                self._scribe.record(address, self.clock.now, entry)
            case Subscribe():
                self.network.subscribe(address, action)
            case Connect(link):
                resident.links[link] = action
                self._connect(address, action)
            case Disconnect(link):
                del resident.links[link]
                self.network.disconnect(address, link)
            case RunJob(job):
                self.state.jobs_started += 1
                self.state.jobs[self.state.jobs_started] = job
                resident.jobs.add(self.state.jobs_started)
                self.clock.after(workshop.duration(self._cast, job), JobDue(address, self.state.jobs_started))
            case Persist(name, data):
                self._scribe.persist(name, data)
            case Keep(standing):
                self.state.standing = standing
